//! Choosing a server's certificate for each handshake.

use std::collections::HashMap;
use std::sync::{PoisonError, RwLock};

use super::Identity;
use super::error::{CertificateError, CertificateErrorKind};
use super::name::Name;

/// Chooses the identity that a server shows.
///
/// It is called once per handshake, on the thread that received the packet, so it must not block.
pub trait CertificateResolver: Send + Sync {
    /// The identity for `server_name`, or `None` for the one in the configuration.
    ///
    /// The name is a well-formed DNS name in lower case without a final dot, or an IP address. It
    /// is `None` if the client sent no such name, as when it connects to an address.
    fn resolve(&self, server_name: Option<&str>) -> Option<Identity>;
}

impl<F: Fn(Option<&str>) -> Option<Identity> + Send + Sync> CertificateResolver for F {
    fn resolve(&self, server_name: Option<&str>) -> Option<Identity> {
        self(server_name)
    }
}

/// A [`CertificateResolver`] that maps names to identities, and can change while the server runs.
///
/// An exact name wins over a wildcard, which stands for one label, and that over the default.
/// A change applies to new handshakes; open connections go on.
///
/// ```
/// use revquic::{CertificateMap, CertificateResolver, Identity};
///
/// let map = CertificateMap::new();
/// map.insert("*.example.org", Identity::self_signed(&["*.example.org"])?)?;
/// assert!(map.resolve(Some("www.example.org")).is_some());
/// assert!(map.resolve(Some("example.org")).is_none());
/// # Ok::<(), revquic::CertificateError>(())
/// ```
#[derive(Debug, Default)]
pub struct CertificateMap(RwLock<Entries>);

#[derive(Debug, Default)]
struct Entries {
    by_name: HashMap<String, Identity>,
    default: Option<Identity>,
}

impl CertificateMap {
    /// An empty map.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds or replaces the identity for a name such as `example.org` or `*.example.org`.
    pub fn insert(&self, name: &str, identity: Identity) -> Result<(), CertificateError> {
        let name = Name::parse_pattern(name)
            .map_err(|message| CertificateError::new(CertificateErrorKind::InvalidName, message))?;
        let mut entries = self.0.write().unwrap_or_else(PoisonError::into_inner);
        entries.by_name.insert(name.to_string(), identity);
        Ok(())
    }

    /// Removes and returns what was inserted for `name`.
    pub fn remove(&self, name: &str) -> Option<Identity> {
        let name = Name::parse_pattern(name).ok()?.to_string();
        self.0
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .by_name
            .remove(&name)
    }

    /// Sets the identity for every other client, in place of the one in the configuration.
    pub fn set_default(&self, identity: Identity) {
        self.0
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .default = Some(identity);
    }
}

impl CertificateResolver for CertificateMap {
    fn resolve(&self, server_name: Option<&str>) -> Option<Identity> {
        let entries = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let named = server_name.and_then(|name| {
            let wildcard = || {
                entries
                    .by_name
                    .get(&format!("*.{}", name.split_once('.')?.1))
            };
            entries.by_name.get(name).or_else(wildcard)
        });
        named.or(entries.default.as_ref()).cloned()
    }
}
