//! A server's settings.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, thread};

use revquic::early_key::MAX_LIFETIME;

use crate::{Notice, Size};

/// About half of what one core can do.
const BUDGET_PER_THREAD: u32 = 200;
/// About an eighth of a packet thread's time.
const INLINE_BUDGET: u32 = 50;

/// How a [`Server`](crate::Server) sizes, replaces and uses its keys.
///
/// The default is the paper's key: one handshake a second for two days, in 119 MB.
#[derive(Clone)]
#[must_use]
pub struct Options {
    pub(crate) capacity: u32,
    pub(crate) failure_rate: f64,
    pub(crate) lifetime: Duration,
    pub(crate) generation_threads: usize,
    pub(crate) decapsulation_threads: usize,
    budget: Option<u32>,
    pub(crate) notify: Arc<dyn Fn(Notice) + Send + Sync>,
}

impl Default for Options {
    fn default() -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        Self {
            capacity: 172_800,
            failure_rate: 0.001,
            lifetime: Duration::from_secs(2 * 24 * 3600),
            generation_threads: cores,
            decapsulation_threads: (cores / 2).max(1),
            budget: None,
            notify: Arc::new(|_| {}),
        }
    }
}

impl Options {
    /// How many handshakes a key is sized for. The default is 172,800.
    pub fn capacity(mut self, handshakes: u32) -> Self {
        self.capacity = handshakes;
        self
    }

    /// The share of handshakes that fall back to 1-RTT when a key is full. The default is 0.001.
    pub fn failure_rate(mut self, rate: f64) -> Self {
        self.failure_rate = rate;
        self
    }

    /// How long a key lasts, and so how long a flight that never arrived can be read with it.
    /// The default is two days.
    pub fn lifetime(mut self, lifetime: Duration) -> Self {
        self.lifetime = lifetime;
        self
    }

    /// How many threads make a key. The default is one for each core.
    pub fn generation_threads(mut self, count: usize) -> Self {
        self.generation_threads = count;
        self
    }

    /// How many threads decapsulate. The default is one for every two cores.
    pub fn decapsulation_threads(mut self, count: usize) -> Self {
        self.decapsulation_threads = count;
        self
    }

    /// The most decapsulations a second. Handshakes beyond that take one round trip more. The
    /// default is 200 for each of the [`decapsulation_threads`](Self::decapsulation_threads),
    /// and 50 for all endpoints together that do not
    /// [defer](revquic::Endpoint::defer_early_keys) them.
    pub fn budget(mut self, per_second: u32) -> Self {
        self.budget = Some(per_second);
        self
    }

    /// Hears of progress and rotation. It runs on the thread that erases keys, so it must not block.
    pub fn on_notice(mut self, notify: impl Fn(Notice) + Send + Sync + 'static) -> Self {
        // A panic, such as `println!`'s on a closed pipe, must not end the erasing.
        self.notify =
            Arc::new(move |notice| drop(catch_unwind(AssertUnwindSafe(|| notify(notice)))));
        self
    }

    pub(crate) fn per_second(&self) -> u32 {
        (self.budget).unwrap_or(BUDGET_PER_THREAD * self.decapsulation_threads as u32)
    }

    pub(crate) fn inline_per_second(&self) -> u32 {
        self.budget.unwrap_or(INLINE_BUDGET)
    }

    pub(crate) fn check(&self) -> Result<(), StartError> {
        Size::new(self.capacity, self.failure_rate)?;
        let threads = [self.generation_threads, self.decapsulation_threads];
        let broken = if !(Duration::from_secs(2)..=MAX_LIFETIME).contains(&self.lifetime) {
            "lifetime must be from 2 seconds to 7 days"
        } else if !threads.iter().all(|count| (1..=4096).contains(count)) {
            "a number of threads must be from 1 to 4,096"
        } else if self.budget == Some(0) {
            "budget must be at least 1"
        } else {
            return Ok(());
        };
        Err(StartError::Invalid(broken))
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("capacity", &self.capacity)
            .field("failure_rate", &self.failure_rate)
            .field("lifetime", &self.lifetime)
            .finish_non_exhaustive()
    }
}

/// Why a [`Server`](crate::Server) could not start.
#[derive(Debug)]
#[non_exhaustive]
pub enum StartError {
    /// A setting breaks the rule given.
    Invalid(&'static str),
    /// The system would not start a thread.
    Thread(io::Error),
}

impl fmt::Display for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(rule) => write!(f, "invalid early key setting: {rule}"),
            Self::Thread(error) => write!(f, "cannot start a thread for early keys: {error}"),
        }
    }
}

impl std::error::Error for StartError {}
