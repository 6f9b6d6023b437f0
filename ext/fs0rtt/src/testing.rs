//! For tests, figures and fuzzing.

use std::sync::Arc;
use std::time::Duration;

use revquic::early_key::{Claim, Job, KeyId, KeyStore, PublicKey, Verdict};

use crate::key::Key;
use crate::keygen::{Progress, generate};
use crate::{Server, Size, lock};

/// Keys without rotation, budget or threads.
pub struct Fixed(Vec<Arc<Key>>);

impl Fixed {
    /// One new key, made on this thread.
    pub fn new(capacity: u32, failure_rate: f64) -> Arc<Self> {
        let size = Size::new(capacity, failure_rate).expect("a valid size");
        let (kem, slots) = generate(size, 1, &Progress::default()).expect("memory for the key");
        let key = Key::new(kem, slots, capacity, Duration::from_secs(24 * 3600));
        Arc::new(Self(vec![Arc::new(key)]))
    }

    /// Every secret that `server` has now, without its memory of what it accepted.
    pub fn stolen_from(server: &Server) -> Arc<Self> {
        Self(lock(&server.ring.keys).clone()).copy()
    }

    /// Likewise, of these keys.
    pub fn copy(&self) -> Arc<Self> {
        let copies = self.0.iter().filter_map(|key| key.stolen());
        Arc::new(Self(copies.map(Arc::new).collect()))
    }

    /// The secrets that still open `ciphertext`. They are inverted, so that a search of the
    /// process's memory does not find this copy.
    pub fn inverted_slots(&self, ciphertext: &[u8]) -> Vec<[u8; 48]> {
        let tag = ciphertext.first_chunk().expect("a tag");
        let slots = self.0.iter().flat_map(|key| key.inverted_slots(tag));
        slots.collect()
    }

    /// Whether a ciphertext with this tag would find all its slots erased. Nothing is punctured.
    pub fn would_fail(&self, tag: &[u8; 16]) -> bool {
        (self.0.iter()).all(|key| key.inverted_slots(tag).next().is_none())
    }
}

impl KeyStore for Fixed {
    fn current(&self) -> Option<PublicKey> {
        self.0.last().map(|key| key.public.clone())
    }

    fn puncture(&self, id: &KeyId, ciphertext: &[u8]) -> Result<Box<dyn Claim>, Verdict> {
        let key = self.0.iter().find(|key| key.public.id() == id);
        Ok(Box::new(
            key.ok_or(Verdict::UnknownKey)?.puncture(ciphertext)?,
        ))
    }

    fn spawn(&self, job: Job) {
        job.run();
    }

    fn is_loaded(&self) -> bool {
        false
    }
}
