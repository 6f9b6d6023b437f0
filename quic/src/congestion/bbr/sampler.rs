//! Delivery rate sampling (section 4.1), with a snapshot per send time instead of per packet.
//!
//! A packet without a snapshot of its own uses the one before it. That lengthens the interval
//! which its sample covers, and leaves the rate as exact as before.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::congestion::window::rate;
use crate::congestion::{Acked, Lost};

const SNAPSHOTS_PER_RTT: u32 = 128;
/// At this many, every second snapshot is dropped.
const MAX_SNAPSHOTS: usize = 1024;

#[derive(Clone, Copy, Debug)]
struct Snapshot {
    sent_at: Instant,
    first_send_time: Instant,
    delivered_time: Instant,
    delivered: u64,
    lost: u64,
    tx_in_flight: u64,
    app_limited: bool,
}

/// What happened between the sending of a packet and its acknowledgement or loss.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sample {
    /// Bytes per second, or zero if the interval was too short to tell.
    pub(super) rate: u64,
    pub(super) prior_delivered: u64,
    pub(super) delivered: u64,
    pub(super) lost: u64,
    pub(super) tx_in_flight: u64,
    pub(super) app_limited: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Sampler {
    snapshots: VecDeque<Snapshot>,
    spacing: Duration,
    first_send_time: Instant,
    delivered_time: Instant,
    delivered: u64,
    lost: u64,
    /// Packets sent before `delivered` passes this mark say nothing about the path's capacity.
    app_limited_until: Option<u64>,
}

impl Sampler {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            snapshots: VecDeque::new(),
            spacing: Duration::ZERO,
            first_send_time: now,
            delivered_time: now,
            delivered: 0,
            lost: 0,
            app_limited_until: None,
        }
    }

    pub(super) fn delivered(&self) -> u64 {
        self.delivered
    }

    pub(super) fn is_app_limited(&self) -> bool {
        self.app_limited_until.is_some()
    }

    pub(super) fn mark_app_limited(&mut self, in_flight: u64) {
        self.app_limited_until = Some(self.delivered + in_flight);
    }

    pub(super) fn on_sent(&mut self, now: Instant, bytes: u64, prior_in_flight: u64) {
        if prior_in_flight == 0 {
            self.snapshots.clear();
            self.first_send_time = now;
            self.delivered_time = now;
        }
        let tx_in_flight = prior_in_flight + bytes;
        if let Some(last) = self.snapshots.back_mut()
            && now <= last.sent_at + self.spacing
        {
            last.tx_in_flight = last.tx_in_flight.max(tx_in_flight);
            return;
        }
        if self.snapshots.len() == MAX_SNAPSHOTS {
            let mut keep = false;
            self.snapshots.retain(|_| {
                keep = !keep;
                keep
            });
        }
        self.snapshots.push_back(Snapshot {
            sent_at: now,
            first_send_time: self.first_send_time,
            delivered_time: self.delivered_time,
            delivered: self.delivered,
            lost: self.lost,
            tx_in_flight,
            app_limited: self.is_app_limited(),
        });
    }

    pub(super) fn on_ack(&mut self, ack: &Acked) -> Sample {
        self.delivered += ack.bytes;
        self.delivered_time = ack.now;
        self.first_send_time = self.first_send_time.max(ack.newest_sent_at);
        self.spacing = ack.min_rtt / SNAPSHOTS_PER_RTT;
        self.app_limited_until = self.app_limited_until.filter(|&end| self.delivered <= end);

        let Some(then) = self.snapshot(ack.newest_sent_at) else {
            return Sample::default();
        };
        while (self.snapshots.get(1)).is_some_and(|next| next.sent_at <= ack.oldest_in_flight) {
            self.snapshots.pop_front();
        }
        let mut sample = self.since(&then);
        let sending = ack
            .newest_sent_at
            .saturating_duration_since(then.first_send_time);
        let interval = sending.max(ack.now.saturating_duration_since(then.delivered_time));
        if interval >= ack.min_rtt {
            sample.rate = rate(sample.delivered, interval);
        }
        sample
    }

    pub(super) fn on_loss(&mut self, loss: &Lost) -> Sample {
        self.lost += loss.bytes;
        self.sample_at(loss.newest_sent_at)
    }

    /// The counts, but no rate, for a packet sent at `sent_at`.
    pub(super) fn sample_at(&self, sent_at: Instant) -> Sample {
        self.snapshot(sent_at)
            .map_or_else(Sample::default, |then| self.since(&then))
    }

    fn snapshot(&self, sent_at: Instant) -> Option<Snapshot> {
        let later = self
            .snapshots
            .partition_point(|then| then.sent_at <= sent_at);
        self.snapshots.get(later.checked_sub(1)?).copied()
    }

    fn since(&self, then: &Snapshot) -> Sample {
        Sample {
            rate: 0,
            prior_delivered: then.delivered,
            delivered: self.delivered - then.delivered,
            lost: self.lost - then.lost,
            tx_in_flight: then.tx_in_flight,
            app_limited: then.app_limited,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn snapshots_stay_bounded_and_still_cover_the_oldest_packet() {
        let start = Instant::now();
        let mut sampler = Sampler::new(start);
        for count in 0..100_000 {
            sampler.on_sent(start + Duration::from_micros(count), 100, 100 * count);
            assert!(sampler.snapshots.len() <= MAX_SNAPSHOTS);
        }
        assert_eq!(sampler.sample_at(start).tx_in_flight, 100);
    }
}
