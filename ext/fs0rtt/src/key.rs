//! One key in service, shared by all threads.
//!
//! One lock covers the slots and the hellos that were taken. So of any number of copies of a
//! hello exactly one gets a claim, and no other hears "never accepted" while that may still be.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use revquic::early_key::{self, Attempt, Verdict};
use zeroize::Zeroizing;

use crate::kem::{Ciphertext, PublicKey, Slot};
use crate::lock;
use crate::slots::Slots;

/// The start of a hello's hash.
type HelloId = [u8; 16];

pub(crate) struct Key {
    pub(crate) public: early_key::PublicKey,
    pub(crate) capacity: u32,
    kem: PublicKey,
    born: Instant,
    lifetime: Duration,
    state: Mutex<State>,
}

struct State {
    /// `None` once the key is retired. The hellos stay, to tell clients whether to send again.
    slots: Option<Slots>,
    /// Those that erased something, which a replay does not.
    punctures: u64,
    /// Of claims that are alive or were accepted. There is at most one for each puncture.
    taken: HashSet<HelloId>,
}

/// How used up a key is. It is 1 at the end of its lifetime, and at its capacity.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wear {
    pub(crate) age: f64,
    pub(crate) fill: f64,
}

impl Key {
    pub(crate) fn new(kem: PublicKey, slots: Slots, capacity: u32, lifetime: Duration) -> Self {
        Self {
            public: early_key::PublicKey::new(&kem.bytes, SystemTime::now() + lifetime),
            capacity,
            kem,
            born: Instant::now(),
            lifetime,
            state: Mutex::new(State {
                slots: Some(slots),
                punctures: 0,
                // Growing would stall a packet thread.
                taken: HashSet::with_capacity(capacity as usize),
            }),
        }
    }

    /// By the clock that is further on: one stops during suspend, and the other can be set back.
    fn age(&self) -> f64 {
        let left = self.public.expires().duration_since(SystemTime::now());
        let by_date = self.lifetime.saturating_sub(left.unwrap_or_default());
        (self.born.elapsed().max(by_date)).div_duration_f64(self.lifetime)
    }

    /// `None` once it is retired.
    pub(crate) fn wear(&self) -> Option<Wear> {
        let (age, state) = (self.age(), lock(&self.state));
        let fill = state.punctures as f64 / f64::from(self.capacity);
        state.slots.is_some().then_some(Wear { age, fill })
    }

    pub(crate) fn is_usable(&self) -> bool {
        self.wear().is_some_and(|wear| wear.age < 1.0)
    }

    pub(crate) fn punctures(&self) -> u64 {
        lock(&self.state).punctures
    }

    pub(crate) fn secret_bytes(&self) -> u64 {
        self.wear().map_or(0, |_| self.kem.size.secret_bytes())
    }

    pub(crate) fn retire(&self) {
        let slots = lock(&self.state).slots.take();
        // Wiping takes a while, so it comes after the lock.
        drop(slots);
    }

    pub(crate) fn puncture(self: &Arc<Self>, attempt: &Attempt<'_>) -> Result<Claim, Verdict> {
        // No claim is ever given for another length.
        let ciphertext = Ciphertext(
            attempt
                .ciphertext
                .try_into()
                .or(Err(Verdict::NeverAccepted))?,
        );
        let hello = std::array::from_fn(|at| attempt.hello[at]);
        let positions: Vec<_> = self.kem.slots(&ciphertext.tag()).collect();
        let is_expired = self.age() >= 1.0;

        let mut state = lock(&self.state);
        if state.taken.contains(&hello) {
            return Err(Verdict::AlreadyAccepted);
        }
        let erased = (state.slots.as_mut()).and_then(|slots| slots.erase(&positions));
        let (slot, content) = erased
            .filter(|_| !is_expired)
            .ok_or(Verdict::NeverAccepted)?;
        state.punctures += 1;
        state.taken.insert(hello);
        Ok(Claim {
            key: Arc::clone(self),
            ciphertext,
            hello,
            slot,
            content: Some(content),
            is_accepted: false,
        })
    }

    /// The slots of `tag` that are not erased, with every bit inverted.
    #[cfg(feature = "testing")]
    pub(crate) fn inverted_slots<'a>(
        &'a self,
        tag: &'a crate::kem::Tag,
    ) -> impl Iterator<Item = Slot> {
        self.kem.slots(tag).filter_map(|slot| {
            let state = lock(&self.state);
            let content = &state.slots.as_ref()?[slot as usize];
            (content[0] != 0).then(|| std::array::from_fn(|at| !content[at]))
        })
    }

    /// What a thief would get, who need not respect the taken hellos.
    #[cfg(feature = "testing")]
    pub(crate) fn stolen(&self) -> Option<Self> {
        let mut copy = Slots::new(self.kem.size.slots())?;
        copy.copy_from_slice(lock(&self.state).slots.as_ref()?);
        let kem = PublicKey::decode(&self.kem.bytes).ok()?;
        Some(Self {
            public: self.public.clone(),
            ..Self::new(kem, copy, self.capacity, self.lifetime)
        })
    }
}

/// The last copy of a slot that opens one ciphertext.
pub(crate) struct Claim {
    key: Arc<Key>,
    ciphertext: Ciphertext,
    hello: HelloId,
    slot: u64,
    content: Option<Box<Zeroizing<Slot>>>,
    is_accepted: bool,
}

impl early_key::Claim for Claim {
    fn decapsulate(&mut self, secret: &mut [u8; 32]) -> bool {
        self.content.take().is_some_and(|content| {
            (self.key.kem).decapsulate(&self.ciphertext, self.slot, &content, secret)
        })
    }

    fn accept(mut self: Box<Self>) {
        self.is_accepted = true;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.is_accepted {
            lock(&self.key.state).taken.remove(&self.hello);
        }
    }
}
