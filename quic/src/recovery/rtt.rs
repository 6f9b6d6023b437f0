//! Round-trip time estimation (RFC 9002 section 5).

use std::time::{Duration, Instant};

pub(super) const GRANULARITY: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rtt {
    pub(crate) smoothed: Duration,
    pub(crate) min: Duration,
    pub(super) latest: Duration,
    pub(super) variance: Duration,
    pub(super) first_sample_at: Option<Instant>,
}

impl Rtt {
    pub(super) fn new(guess: Duration) -> Self {
        Self {
            smoothed: guess,
            min: guess,
            latest: guess,
            variance: guess / 2,
            first_sample_at: None,
        }
    }

    /// Takes a sample, and returns it less the peer's delay.
    pub(super) fn update(
        &mut self,
        sample: Duration,
        ack_delay: Duration,
        now: Instant,
    ) -> Duration {
        if self.first_sample_at.is_none() {
            *self = Self {
                first_sample_at: Some(now),
                ..Self::new(sample)
            };
            return sample;
        }
        self.latest = sample;
        self.min = self.min.min(sample);
        let adjusted = sample
            .checked_sub(ack_delay)
            .filter(|&rest| rest >= self.min)
            .unwrap_or(sample);
        self.variance = (3 * self.variance + self.smoothed.abs_diff(adjusted)) / 4;
        self.smoothed = (7 * self.smoothed + adjusted) / 8;
        adjusted
    }

    /// The probe timeout without the peer's ACK delay or back-off.
    pub(super) fn probe_timeout(&self) -> Duration {
        self.smoothed + GRANULARITY.max(4 * self.variance)
    }

    /// How long a packet may trail an acknowledged one: `eighths` / 8 of a round trip.
    pub(super) fn loss_delay(&self, eighths: u32) -> Duration {
        GRANULARITY.max(self.latest.max(self.smoothed) * eighths / 8)
    }
}
