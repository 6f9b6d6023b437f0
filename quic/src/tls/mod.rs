//! TLS 1.3 for QUIC (RFC 9001): certificates, trust, tickets and the handshake itself.

mod context;
mod early_key;
mod error;
mod handshake;
mod identity;
mod name;
mod pem;
mod replay;
mod resolver;
mod resume;
mod secret;
mod self_signed;
mod session;
mod shared_keys;
#[cfg(test)]
mod tests;
mod trust;
mod verify;

pub use crate::base::algorithms::{CipherSuite, KeyExchange};
pub use error::{CertificateError, CertificateErrorKind, TlsError};
pub use identity::Identity;
pub use resolver::{CertificateMap, CertificateResolver};
pub use shared_keys::SharedKeys;
pub use trust::Trust;

pub(crate) use crate::ffi::ssl::Level;
pub(crate) use context::{Context, Options};
pub(crate) use early_key::{HelloDigest, HelloFacts, seconds_until, sni};
pub(crate) use secret::{Secret, fingerprint};
pub(crate) use session::{Session, Step};
