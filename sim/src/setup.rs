//! Ready-made names, addresses and configurations.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use revquic::{Config, ConfigBuilder, Identity, Trust, Version};

/// The name in the certificate of [`identity`].
pub const SERVER_NAME: &str = "localhost";
/// The application protocol of [`client_config`] and [`server_config`].
pub const ALPN: &[u8] = b"sim";
/// Where the client of a [`Pair`](crate::Pair) lives.
pub const CLIENT_ADDR: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 50000);
/// Where the server of a [`Pair`](crate::Pair) lives.
pub const SERVER_ADDR: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2)), 443);

/// Milliseconds.
pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Seconds.
pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Runs `test` in every wire format. The output of a failed test ends with the one that failed.
pub fn each_version(mut test: impl FnMut(Version)) {
    for &version in Version::ALL {
        println!("wire format: {version}");
        test(version);
    }
}

/// This process's certificate for [`SERVER_NAME`]. Ed25519 keeps handshakes the same size.
pub fn identity() -> Identity {
    static IDENTITY: OnceLock<Identity> = OnceLock::new();
    let make = || Identity::self_signed_ed25519(&[SERVER_NAME]).expect("self-signed certificate");
    IDENTITY.get_or_init(make).clone()
}

/// Trust in [`identity`] alone.
pub fn trust() -> Trust {
    identity().trust()
}

/// A client that speaks only `version` and trusts [`identity`].
pub fn client_config(version: Version) -> ConfigBuilder {
    Config::client(trust(), &[ALPN]).versions(&[version])
}

/// A server that presents [`identity`] and allows every version.
pub fn server_config() -> ConfigBuilder {
    Config::server(identity(), &[ALPN])
}

/// Collects TLS secrets in the SSLKEYLOGFILE format. Clones share the lines.
#[derive(Clone, Debug, Default)]
pub struct KeyLog(Arc<Mutex<Vec<String>>>);

impl KeyLog {
    /// The argument for [`ConfigBuilder::key_log`].
    pub fn sink(&self) -> impl Fn(&str) + Send + Sync + use<> {
        let lines = self.0.clone();
        move |line: &str| lines.lock().unwrap().push(line.to_owned())
    }

    /// Every line so far.
    pub fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    /// Forgets every line.
    pub fn clear(&self) {
        self.0.lock().unwrap().clear();
    }

    /// The newest secret with this label, such as `CLIENT_TRAFFIC_SECRET_0`.
    pub fn secret(&self, label: &str) -> Option<Vec<u8>> {
        let lines = self.0.lock().unwrap();
        let line = lines
            .iter()
            .rfind(|line| line.split(' ').next() == Some(label))?;
        let hex = line.split_whitespace().nth(2)?;
        let byte = |at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
        (0..hex.len()).step_by(2).map(byte).collect()
    }
}
