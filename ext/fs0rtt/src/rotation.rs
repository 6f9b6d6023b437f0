//! The thread that has keys made, puts them in service and erases them.

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::kem::PublicKey;
use crate::key::{Key, Wear};
use crate::keygen::{Progress, generate};
use crate::slots::Slots;
use crate::{Options, Size, lock, system};

/// The wear at which a key's successor is begun.
const RENEW_AT: f64 = 0.75;
/// The fill at which a key goes even without a successor. That bounds its set of hellos.
const OVERFULL: f64 = 2.0;
/// With the retired ones, whose hellos still give verdicts.
const MAX_KEYS: usize = 4;
/// A first key of this capacity bridges the wait for one that is over four times as large.
const STARTER_CAPACITY: u32 = 512;
const IDLE_TICK: Duration = Duration::from_millis(250);
const BUSY_TICK: Duration = Duration::from_millis(10);
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// What happens to a server's keys.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Notice {
    /// A key is being made. This comes at the start, and then at most once for each tenth.
    #[non_exhaustive]
    Generating {
        /// The handshakes that it is for.
        capacity: u32,
        /// How much is done.
        percent: u8,
    },
    /// A new key is being handed out.
    #[non_exhaustive]
    Ready {
        /// The handshakes that it is for.
        capacity: u32,
        /// The memory that its secrets take.
        bytes: u64,
        /// How long it took to make.
        took: Duration,
    },
    /// A key's secrets have been wiped.
    #[non_exhaustive]
    Erased {
        /// The handshakes that it had seen.
        punctures: u64,
    },
    /// A key could not be made, for this reason. The next try is in a minute.
    Failed(String),
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Generating { capacity, percent } => {
                write!(f, "making a key for {capacity} handshakes: {percent}%")
            }
            Self::Ready {
                capacity,
                bytes,
                took,
            } => write!(
                f,
                "key ready for {capacity} handshakes ({:.1} MB, made in {:.1} s)",
                *bytes as f64 / 1e6,
                took.as_secs_f64()
            ),
            Self::Erased { punctures } => write!(f, "erased a key after {punctures} handshakes"),
            Self::Failed(why) => write!(f, "cannot make a key: {why}"),
        }
    }
}

/// What the rotating thread shares with the others.
#[derive(Default)]
pub(crate) struct Ring {
    /// The newest is last.
    pub(crate) keys: Mutex<Vec<Arc<Key>>>,
    pub(crate) key_added: Condvar,
    /// Of the key being made. Cancelling it stops the rotation too.
    pub(crate) progress: Progress,
    /// The size of that key.
    pub(crate) making: Mutex<Option<Size>>,
}

struct Generation {
    thread: JoinHandle<Result<(PublicKey, Slots), String>>,
    capacity: u32,
    size: Size,
    started: Instant,
    percent: u8,
}

pub(crate) struct Rotation {
    ring: Arc<Ring>,
    options: Options,
    generation: Option<Generation>,
    rest_until: Instant,
}

fn is_over(wear: Wear, has_successor: bool) -> bool {
    wear.age >= 1.0 || wear.fill >= if has_successor { 1.0 } else { OVERFULL }
}

impl Rotation {
    pub(crate) fn run(ring: Arc<Ring>, options: Options) {
        let mut this = Self {
            ring,
            options,
            generation: None,
            rest_until: Instant::now(),
        };
        while !this.ring.progress.cancelled.load(Ordering::Relaxed) {
            if let Err(why) = this.tick() {
                this.rest_until = Instant::now() + RETRY_AFTER;
                (this.options.notify)(Notice::Failed(why));
            }
            *lock(&this.ring.making) = this.generation.as_ref().map(|it| it.size);
            thread::park_timeout(this.generation.as_ref().map_or(IDLE_TICK, |_| BUSY_TICK));
        }
        drop(this.generation.take().map(|it| it.thread.join()));
        for key in this.keys() {
            key.retire();
        }
    }

    fn keys(&self) -> Vec<Arc<Key>> {
        lock(&self.ring.keys).clone()
    }

    fn tick(&mut self) -> Result<(), String> {
        if let Some(done) = self.generation.take_if(|it| it.thread.is_finished()) {
            self.install(done)?;
        }
        let keys = self.keys();
        let newest = keys.last();
        let is_due = newest.is_none_or(|key| {
            let is_worn = |wear: Wear| wear.age.max(wear.fill) >= RENEW_AT;
            key.capacity < self.options.capacity || key.wear().is_none_or(is_worn)
        });
        let begins = is_due && self.generation.is_none() && self.rest_until <= Instant::now();
        for (rank, key) in keys.iter().rev().enumerate() {
            // No more than two keys hold secrets, with the one being made.
            let must_go = |wear| is_over(wear, rank > 0) || (begins && rank > 0);
            if key.wear().is_some_and(must_go) {
                key.retire();
                let punctures = key.punctures();
                (self.options.notify)(Notice::Erased { punctures });
            }
        }
        if begins {
            self.begin(newest.is_none())?;
        }
        if let Some(Generation {
            capacity,
            size,
            percent,
            ..
        }) = &mut self.generation
        {
            let done = self.ring.progress.slots_done.load(Ordering::Relaxed);
            let reached = (done * 10 / size.slots() * 10) as u8;
            if (*percent + 1..100).contains(&reached) {
                *percent = reached;
                (self.options.notify)(Notice::Generating {
                    capacity: *capacity,
                    percent: reached,
                });
            }
        }
        Ok(())
    }

    fn begin(&mut self, is_first: bool) -> Result<(), String> {
        let capacity = match self.options.capacity {
            capacity if is_first && capacity > 4 * STARTER_CAPACITY => STARTER_CAPACITY,
            capacity => capacity,
        };
        let size = Size::new(capacity, self.options.failure_rate).map_err(|it| it.to_string())?;
        let (ring, threads) = (Arc::clone(&self.ring), self.options.generation_threads);
        ring.progress.slots_done.store(0, Ordering::Relaxed);
        let thread = thread::Builder::new()
            .name("fs0rtt-keygen".into())
            .spawn(move || {
                if !is_first {
                    system::step_back();
                }
                generate(size, threads, &ring.progress)
            });
        self.generation = Some(Generation {
            thread: thread.map_err(|error| error.to_string())?,
            capacity,
            size,
            started: Instant::now(),
            percent: 0,
        });
        (self.options.notify)(Notice::Generating {
            capacity,
            percent: 0,
        });
        Ok(())
    }

    fn install(&mut self, done: Generation) -> Result<(), String> {
        let (kem, slots) = done.thread.join().or(Err("its thread panicked"))??;
        let (capacity, took) = (done.capacity, done.started.elapsed());
        let key = Arc::new(Key::new(kem, slots, capacity, self.options.lifetime));
        if capacity == self.options.capacity {
            // So a flood that wears keys out keeps the cores busy for half the time at most.
            self.rest_until = Instant::now() + took.min(self.options.lifetime.mul_f64(RENEW_AT));
        }
        let mut keys = lock(&self.ring.keys);
        let forgotten = (keys.len() == MAX_KEYS).then(|| keys.remove(0));
        keys.push(key);
        drop((keys, forgotten));
        self.ring.key_added.notify_all();
        let bytes = done.size.secret_bytes();
        (self.options.notify)(Notice::Ready {
            capacity,
            bytes,
            took,
        });
        Ok(())
    }
}
