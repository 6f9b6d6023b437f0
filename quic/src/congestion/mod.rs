//! Congestion control: the [`Controller`] trait and the algorithms that come with the crate.
//!
//! A controller is told about batches, not packets: once per send call and once per ACK frame.
//! Packets are named by the time at which they were sent, so one that needs per-packet state
//! keeps a snapshot per send time.

mod bbr;
mod cubic;
mod hystart;
mod reno;
#[cfg(test)]
mod tests;
mod window;

use std::fmt::Debug;
use std::time::{Duration, Instant};

pub use bbr::Bbr;
pub use cubic::Cubic;
pub use reno::NewReno;

/// Decides how much one path may have in flight, and how fast it is sent.
pub trait Controller: Debug + Send + Sync {
    /// `bytes` that count towards the window left at `now`, on top of `prior_in_flight`.
    fn on_sent(&mut self, _now: Instant, _bytes: u64, _prior_in_flight: u64) {}

    /// An ACK frame acknowledged bytes in flight. Losses that it reveals are reported first.
    fn on_ack(&mut self, ack: &Acked);

    /// Packets were declared lost. Lost MTU probes are not reported.
    fn on_loss(&mut self, loss: &Lost);

    /// The peer saw a new ECN-CE mark, on a packet sent at `sent_at` or earlier.
    fn on_ecn_mark(&mut self, now: Instant, sent_at: Instant);

    /// Every packet declared lost in the last round trip turned out to have arrived.
    fn on_spurious_loss(&mut self) {}

    /// The window and the pacer had room, but there was nothing to send.
    fn on_app_limited(&mut self, _in_flight: u64) {}

    /// The path's MTU changed.
    fn set_datagram_size(&mut self, bytes: u64);

    /// The most bytes that may be in flight. Values below two datagrams are raised to that.
    fn window(&self) -> u64;

    /// The sending rate in bytes per second, or `None` to send without pacing.
    fn pacing_rate(&self, smoothed_rtt: Duration) -> Option<u64>;

    /// An [extension](crate::extension) sets the window. Returns whether that is supported.
    fn set_window(&mut self, _bytes: u64, _smoothed_rtt: Duration) -> bool {
        false
    }

    /// An extension sets the slow start threshold. Returns whether that is supported.
    fn set_slow_start_threshold(&mut self, _bytes: u64) -> bool {
        false
    }

    /// The slow start threshold, for extensions.
    fn slow_start_threshold(&self) -> Option<u64> {
        None
    }

    /// When the last recovery period began, for extensions.
    fn recovery_started_at(&self) -> Option<Instant> {
        None
    }
}

/// What a new [`Controller`] knows about its path.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Start {
    /// The time of creation.
    pub now: Instant,
    /// The path's MTU in bytes of UDP payload.
    pub datagram_size: u64,
    /// A seed for random choices, so that simulations can be replayed.
    pub seed: u64,
}

/// What one ACK frame newly acknowledged.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Acked {
    /// When the frame arrived.
    pub now: Instant,
    /// Bytes that it took out of flight; never zero.
    pub bytes: u64,
    /// When the newest of those packets was sent.
    pub newest_sent_at: Instant,
    /// No packet still in flight was sent before this time. State for earlier ones can go.
    pub oldest_in_flight: Instant,
    /// Bytes still in flight.
    pub in_flight: u64,
    /// The round trip measured by this frame, if it gave a sample, less the peer's ACK delay.
    pub rtt_sample: Option<Duration>,
    /// The smoothed round-trip time.
    pub smoothed_rtt: Duration,
    /// The shortest round trip seen on the path.
    pub min_rtt: Duration,
    /// Neither the window nor the pacer has held the sender back since these packets left.
    pub app_limited: bool,
}

/// Packets declared lost together.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Lost {
    /// When they were declared lost.
    pub now: Instant,
    /// Their size.
    pub bytes: u64,
    /// Their number.
    pub packets: u64,
    /// When the newest of them was sent.
    pub newest_sent_at: Instant,
    /// Bytes still in flight.
    pub in_flight: u64,
    /// They show persistent congestion (RFC 9002 section 7.6).
    pub persistent: bool,
}
