//! A client's half of the scheme.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex};

use revquic::early_key::{self, Encapsulator};

use crate::kem::PublicKey;
use crate::lock;

/// Each takes about 70 kB.
const MAX_KEYS: usize = 8;

/// Encapsulates to servers' keys, for [`early_key_client`](revquic::ConfigBuilder::early_key_client).
///
/// It keeps the last few keys in checked form, and no secrets.
pub struct Client {
    keys: Mutex<VecDeque<Arc<PublicKey>>>,
}

impl Client {
    /// One can serve any number of configurations and threads.
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            keys: Mutex::default(),
        })
    }

    fn checked(&self, bytes: &[u8]) -> Result<Arc<PublicKey>, &'static str> {
        if let Some(known) = lock(&self.keys).iter().find(|key| key.bytes == bytes) {
            return Ok(Arc::clone(known));
        }
        let key = Arc::new(PublicKey::decode(bytes)?);
        let mut keys = lock(&self.keys);
        keys.truncate(MAX_KEYS - 1);
        keys.push_front(Arc::clone(&key));
        Ok(key)
    }
}

impl Encapsulator for Client {
    fn encapsulate(
        &self,
        key: &early_key::PublicKey,
        secret: &mut [u8; 32],
    ) -> Result<Vec<u8>, String> {
        Ok(self.checked(key.bytes())?.encapsulate(secret).0.to_vec())
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
