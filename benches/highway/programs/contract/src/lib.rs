//! The variables that a measured client or server is started with. docs/measuring.md lists them.

use std::fs::File;
use std::io::Read;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

/// The flow-control windows, which are the most that revquic's grow to.
pub const STREAM_WINDOW: u32 = 16 << 20;
/// See [`STREAM_WINDOW`].
pub const CONNECTION_WINDOW: u32 = 24 << 20;

/// What the first argument asks for.
pub enum Role {
    /// Download one file.
    Client(Download),
    /// Serve a folder.
    Server(Site),
}

/// A client's task.
pub struct Download {
    /// Where the server is.
    pub server: SocketAddr,
    /// The URL's host and port.
    pub authority: String,
    /// The URL's path.
    pub path: String,
    /// Where the body goes.
    pub output: File,
}

/// A server's task.
pub struct Site {
    /// Where to listen.
    pub address: SocketAddr,
    /// The certificate chain, in PEM.
    pub chain: PathBuf,
    /// Its key, in PEM.
    pub key: PathBuf,
    www: PathBuf,
}

/// A file that is being sent.
pub struct Body {
    file: File,
    /// The bytes not read yet.
    pub left: u64,
}

fn variable(name: &str) -> Result<String> {
    std::env::var(name).with_context(|| format!("cannot read the variable {name}"))
}

fn first(mut addresses: impl Iterator<Item = SocketAddr>) -> Result<SocketAddr> {
    addresses.next().context("the host has no address")
}

impl Role {
    /// Reads the command line and the variables.
    pub fn from_environment() -> Result<Self> {
        match std::env::args().nth(1).as_deref() {
            Some("client") => Download::from_environment().map(Self::Client),
            Some("server") => Site::from_environment().map(Self::Server),
            _ => bail!("the first argument must be client or server"),
        }
    }
}

impl Download {
    fn from_environment() -> Result<Self> {
        let url = variable("REQUESTS")?;
        let (authority, name) = (url.strip_prefix("https://"))
            .and_then(|rest| rest.split_once('/'))
            .filter(|(_, name)| !name.contains([' ', '/']))
            .context("REQUESTS must be one URL like https://host:port/name")?;
        Ok(Self {
            server: first(authority.to_socket_addrs()?)?,
            authority: authority.to_owned(),
            path: format!("/{name}"),
            output: File::create(Path::new(&variable("DOWNLOADS")?).join(name))?,
        })
    }

    /// The wildcard address of the server's family.
    pub fn local(&self) -> SocketAddr {
        match self.server {
            SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
            SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
        }
    }
}

impl Site {
    fn from_environment() -> Result<Self> {
        let certificates = PathBuf::from(variable("CERTS")?);
        let port: u16 = variable("PORT")?.parse()?;
        Ok(Self {
            address: first((variable("IP")?, port).to_socket_addrs()?)?,
            chain: certificates.join("cert.pem"),
            key: certificates.join("priv.key"),
            www: variable("WWW")?.into(),
        })
    }

    /// Opens the file that the last name in `path` names, so no request can leave the folder.
    pub fn open(&self, path: &str) -> Result<Body> {
        let name = Path::new(path).file_name().context("no file is named")?;
        let file = File::open(self.www.join(name)).with_context(|| format!("{path:?}"))?;
        let left = file.metadata()?.len();
        Ok(Body { file, left })
    }
}

impl Body {
    /// Reads the next piece.
    pub fn next_piece(&mut self) -> Result<Vec<u8>> {
        let len = self.left.min(64 << 10);
        let mut piece = Vec::with_capacity(len as usize);
        (&self.file).take(len).read_to_end(&mut piece)?;
        anyhow::ensure!(piece.len() as u64 == len, "the file has shrunk");
        self.left -= len;
        Ok(piece)
    }
}

/// Whether `CIPHER` asks for ChaCha20, or for AES. `None` leaves the choice to the library.
pub fn wants_chacha20() -> Option<bool> {
    let cipher = variable("CIPHER").ok().filter(|name| !name.is_empty())?;
    Some(cipher == "chacha20")
}
