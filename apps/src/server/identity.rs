//! The server's certificate: the user's, or a self-signed one for trying things out.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use revquic::Identity;
use tempfile::NamedTempFile;

use super::args::Args;
use crate::failure::{Exit, Failure};
use crate::text::shell_word;
use crate::tuning::Wire;

/// A self-signed certificate, without its key, in a file that lasts as long as the server.
pub(super) struct SelfSigned(NamedTempFile);

/// What `--cert` and `--key` hold now.
pub(super) fn from_files(args: &Args) -> Result<Option<Identity>, Failure> {
    let Some(cert) = &args.cert else {
        return Ok(None);
    };
    let identity = Identity::from_pem_files(cert, args.key.as_ref().unwrap_or(cert));
    let identity = identity.map_err(|error| Exit::Other.because(error))?;
    // It is still served: clients that pin its key do not look at the dates.
    if let Err(error) = identity.check_dates() {
        super::warn(Exit::Other.because(format!("warning: {}: {error}", cert.display())));
    }
    Ok(Some(identity))
}

pub(super) fn load(args: &Args) -> Result<(Identity, Option<SelfSigned>), Failure> {
    if let Some(identity) = from_files(args)? {
        return Ok((identity, None));
    }
    let mut names = vec![
        "localhost".to_owned(),
        "127.0.0.1".to_owned(),
        "::1".to_owned(),
    ];
    for ip in args
        .listen
        .iter()
        .map(SocketAddr::ip)
        .filter(|ip| !ip.is_unspecified())
    {
        if !names.contains(&ip.to_string()) {
            names.push(ip.to_string());
        }
    }
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let identity = Identity::self_signed(&names).map_err(|error| Exit::Other.because(error))?;
    let file = tempfile::Builder::new()
        .prefix("revquic-")
        .suffix(".pem")
        .tempfile();
    let file = file
        .and_then(|mut file| {
            file.write_all(identity.certificate_pem().as_bytes())
                .map(|()| file)
        })
        .map_err(|error| {
            Exit::Other.because(format!("cannot save the self-signed certificate: {error}"))
        })?;
    Ok((identity, Some(SelfSigned(file))))
}

impl SelfSigned {
    /// A client command that trusts this certificate, ready to be pasted into a shell.
    pub(super) fn advice(&self, mut server: SocketAddr, wire: &Wire) -> String {
        match server.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => server.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => server.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        let wire = match wire {
            Wire::Only(versions) => format!("--wire {} ", versions[0]),
            Wire::Auto => String::new(),
        };
        format!(
            "the certificate is self-signed; this command trusts it:\n  revquic-client --cacert {} {wire}{}\n",
            shell_word(&self.0.path().to_string_lossy()),
            shell_word(&format!("https://{server}/")),
        )
    }
}
