//! NewReno, as RFC 9002 section 7 describes it.

use std::time::{Duration, Instant};

use super::window::Window;
use super::{Acked, Controller, Lost, Start};

/// NewReno (RFC 9002): halves the window on congestion and adds one datagram a round trip.
#[derive(Clone, Debug)]
pub struct NewReno {
    window: Window,
    /// Bytes acknowledged towards the next increase in congestion avoidance.
    acked: u64,
    before_loss: Option<Window>,
}

impl NewReno {
    /// A controller for a new path.
    pub fn new(start: Start) -> Self {
        Self {
            window: Window::new(start.datagram_size),
            acked: 0,
            before_loss: None,
        }
    }

    fn reduce(&mut self, now: Instant) {
        self.window.reduce(now, 0.5);
        self.acked = 0;
    }
}

impl Controller for NewReno {
    fn on_ack(&mut self, ack: &Acked) {
        if !self.window.may_grow(ack) {
            return;
        }
        if self.window.in_slow_start() {
            return self.window.grow_in_slow_start(ack.bytes);
        }
        self.acked += ack.bytes;
        if self.acked >= self.window.bytes() {
            self.acked %= self.window.bytes();
            self.window.grow(self.window.datagram_size);
        }
    }

    fn on_loss(&mut self, loss: &Lost) {
        if !self.window.in_recovery(loss.newest_sent_at) {
            self.before_loss = Some(self.window);
            self.reduce(loss.now);
        }
        if loss.persistent {
            self.window.collapse();
        }
    }

    fn on_ecn_mark(&mut self, now: Instant, sent_at: Instant) {
        // A mark is never spurious, so the reduction that answers it has to stay.
        self.before_loss = None;
        if !self.window.in_recovery(sent_at) {
            self.reduce(now);
        }
    }

    fn on_spurious_loss(&mut self) {
        if let Some(saved) = self.before_loss.take() {
            self.window.restore(saved);
        }
    }

    fn set_datagram_size(&mut self, bytes: u64) {
        self.window.set_datagram_size(bytes);
    }

    fn window(&self) -> u64 {
        self.window.bytes()
    }

    fn pacing_rate(&self, smoothed_rtt: Duration) -> Option<u64> {
        Some(self.window.pacing_rate(smoothed_rtt))
    }

    fn set_window(&mut self, bytes: u64, _smoothed_rtt: Duration) -> bool {
        self.window.set(bytes);
        self.before_loss = None;
        true
    }

    fn set_slow_start_threshold(&mut self, bytes: u64) -> bool {
        self.window.set_threshold(bytes);
        true
    }

    fn slow_start_threshold(&self) -> Option<u64> {
        self.window.threshold()
    }

    fn recovery_started_at(&self) -> Option<Instant> {
        self.window.recovery_start()
    }
}
