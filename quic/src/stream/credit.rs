//! Flow control on the receiving side, for one stream or for the connection.

use std::time::{Duration, Instant};

use crate::base::MAX_VARINT;

#[derive(Debug)]
pub(super) struct Credit {
    /// What the peer has been told.
    pub(super) limit: u64,
    pub(super) window: u64,
    /// How much of the limit the peer has used.
    pub(super) used: u64,
    /// When the limit was last raised, and how much had been consumed by then.
    last_update: Option<(Instant, u64)>,
}

impl Credit {
    pub(super) fn new(window: u64) -> Self {
        Self {
            limit: window,
            window,
            used: 0,
            last_update: None,
        }
    }

    /// Whether a new limit is worth a frame. Any gain is, once the peer has run out.
    #[inline]
    pub(super) fn is_due(&self, consumed: u64) -> bool {
        let gain = (consumed + self.window).saturating_sub(self.limit);
        gain > 0 && (gain >= self.window / 4 || self.used == self.limit)
    }

    /// Whether a whole window is being consumed in under four round trips.
    pub(super) fn is_too_small(&self, consumed: u64, now: Instant, rtt: Duration) -> bool {
        self.last_update.is_some_and(|(at, before)| {
            let progress = consumed - before;
            let elapsed = now.saturating_duration_since(at).as_nanos();
            progress >= self.window / 4
                && elapsed * u128::from(self.window) <= 4 * rtt.as_nanos() * u128::from(progress)
        })
    }

    /// Returns `limit`, lowered to what the window covers, and promises that much.
    pub(super) fn grant(&mut self, limit: u64, consumed: u64) -> u64 {
        let limit = limit.min(consumed + self.window);
        self.limit = self.limit.max(limit);
        limit
    }

    /// Moves the limit a window past `consumed`, and returns it.
    pub(super) fn raise(&mut self, consumed: u64, now: Instant) -> u64 {
        self.limit = self.limit.max(consumed + self.window).min(MAX_VARINT);
        self.last_update = Some((now, consumed));
        self.limit
    }
}
