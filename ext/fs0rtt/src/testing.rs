//! For tests, figures and fuzzing.

use std::sync::Arc;
use std::time::Duration;

use revquic::early_key::{Attempt, Claim, Job, KeyStore, PublicKey, Verdict};

use crate::curve::G1;
use crate::key::Key;
use crate::keygen::{Progress, generate};
use crate::system::scrubbed;
use crate::{Server, Size, lock};

/// Sees the start of `γ` and of `g`, inverted, while a key is made.
pub type Spy = Box<dyn Fn([[u8; 16]; 2]) + Send + Sync>;

/// The start of an inverted slot in the form that decapsulation computes with, also inverted.
pub fn inverted_limbs(slot: &[u8; 48]) -> [u8; 16] {
    let point = || G1::from_bytes(&slot.map(|byte| !byte)).expect("a point");
    scrubbed(|| point().inverted_limbs())
}

/// Keys without rotation, budget or threads.
pub struct Fixed(Vec<Arc<Key>>);

impl Fixed {
    /// One new key.
    pub fn new(capacity: u32, failure_rate: f64) -> Arc<Self> {
        Self::watched(capacity, failure_rate, None)
    }

    /// Likewise, with a spy.
    pub fn watched(capacity: u32, failure_rate: f64, spy: Option<Spy>) -> Arc<Self> {
        let progress = Progress {
            spy,
            ..Progress::default()
        };
        let size = Size::new(capacity, failure_rate).expect("a valid size");
        let (kem, slots) = generate(size, 1, &progress).expect("memory for the key");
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

    fn puncture(&self, attempt: &Attempt<'_>) -> Result<Box<dyn Claim>, Verdict> {
        let key = self.0.iter().find(|key| key.public.id() == attempt.key);
        Ok(Box::new(key.ok_or(Verdict::UnknownKey)?.puncture(attempt)?))
    }

    fn spawn(&self, job: Job) {
        job.run();
    }
}
