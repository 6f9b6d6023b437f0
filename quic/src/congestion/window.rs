//! The window and the recovery period that the loss-based controllers share.

use std::time::{Duration, Instant};

use super::Acked;

/// No window grows past this: 10 Gbit/s at 200 ms.
pub(super) const MAX_WINDOW: u64 = 256 << 20;

/// The initial window of RFC 9002 section 7.2.
pub(super) fn initial_window(datagram_size: u64) -> u64 {
    (10 * datagram_size).min(14_720.max(2 * datagram_size))
}

/// `bytes` per `interval`, in bytes per second. A zero interval counts as one microsecond.
pub(super) fn rate(bytes: u64, interval: Duration) -> u64 {
    (bytes as f64 / interval.as_secs_f64().max(1e-6)) as u64
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    pub(super) datagram_size: u64,
    bytes: u64,
    threshold: u64,
    /// Packets sent up to this time belong to a congestion event that was already answered.
    recovery_start: Option<Instant>,
    /// The most that was in flight since the last reduction.
    largest_flight: u64,
}

impl Window {
    pub(super) fn new(datagram_size: u64) -> Self {
        Self {
            datagram_size,
            bytes: initial_window(datagram_size),
            threshold: u64::MAX,
            recovery_start: None,
            largest_flight: 0,
        }
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn set(&mut self, bytes: u64) {
        self.bytes = bytes.clamp(self.minimum(), MAX_WINDOW);
    }

    pub(super) fn threshold(&self) -> Option<u64> {
        (self.threshold != u64::MAX).then_some(self.threshold)
    }

    pub(super) fn set_threshold(&mut self, bytes: u64) {
        self.threshold = bytes.max(self.minimum());
    }

    pub(super) fn recovery_start(&self) -> Option<Instant> {
        self.recovery_start
    }

    pub(super) fn in_slow_start(&self) -> bool {
        self.bytes < self.threshold
    }

    pub(super) fn in_recovery(&self, sent_at: Instant) -> bool {
        self.recovery_start.is_some_and(|start| sent_at <= start)
    }

    /// Whether `ack` shows that the window is in use and the path can carry it.
    ///
    /// A bursty sender is held by the pacer however large the window is, so `app_limited` alone
    /// would let the window drift far above anything that was tried.
    pub(super) fn may_grow(&mut self, ack: &Acked) -> bool {
        if self.in_recovery(ack.newest_sent_at) {
            return false;
        }
        self.largest_flight = self.largest_flight.max(ack.in_flight + ack.bytes);
        !ack.app_limited && self.bytes < self.ceiling()
    }

    fn ceiling(&self) -> u64 {
        (2 * self.largest_flight).min(MAX_WINDOW)
    }

    pub(super) fn grow(&mut self, bytes: u64) {
        self.bytes = (self.bytes + bytes).min(self.ceiling()).max(self.bytes);
    }

    /// Grows by `bytes`, but no further than the slow start threshold.
    pub(super) fn grow_in_slow_start(&mut self, bytes: u64) {
        self.grow(bytes.min(self.threshold.saturating_sub(self.bytes)));
    }

    pub(super) fn leave_slow_start(&mut self) {
        self.threshold = self.bytes;
    }

    /// Starts a recovery period with the window scaled by `factor`.
    pub(super) fn reduce(&mut self, now: Instant, factor: f64) {
        self.bytes = ((self.bytes as f64 * factor) as u64).max(self.minimum());
        self.threshold = self.bytes;
        self.recovery_start = Some(now);
        self.largest_flight = 0;
    }

    /// Answers persistent congestion (RFC 9002 section 7.6.2).
    pub(super) fn collapse(&mut self) {
        self.bytes = self.minimum();
        self.recovery_start = None;
    }

    /// Goes back to `saved` if that was larger, and says whether it did.
    pub(super) fn restore(&mut self, saved: Self) -> bool {
        let larger = saved.bytes > self.bytes;
        if larger {
            *self = Self {
                datagram_size: self.datagram_size,
                ..saved
            };
        }
        larger
    }

    pub(super) fn set_datagram_size(&mut self, bytes: u64) {
        self.datagram_size = bytes;
        self.bytes = self.bytes.max(self.minimum());
    }

    fn minimum(&self) -> u64 {
        2 * self.datagram_size
    }

    /// Faster than one window a round trip, so that the window, not the pacer, is the limit.
    pub(super) fn pacing_rate(&self, smoothed_rtt: Duration) -> u64 {
        let quarters = if self.in_slow_start() { 8 } else { 5 };
        rate(self.bytes * quarters / 4, smoothed_rtt)
    }
}
