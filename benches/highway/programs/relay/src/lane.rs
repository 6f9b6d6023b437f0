//! One direction of the link: loss, then a queue that drains at the rate, then the delay.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// What an Ethernet header adds, so that a rate means the same here as in `tc`.
const FRAMING: usize = 14;
/// Bounds the memory of a link with a delay and no rate.
const MAX_HELD: usize = 200_000;

#[derive(Clone, Copy, Default)]
pub struct Shape {
    /// Bits a second; 0 for no limit.
    pub rate: f64,
    /// Bytes that may wait for the rate.
    pub queue: f64,
    pub delay: Duration,
    pub loss: f64,
    /// The share of packets that take `reorder_by` longer.
    pub reorder: f64,
    pub reorder_by: Duration,
}

pub struct Lane {
    shape: Shape,
    random: u64,
    busy_until: Instant,
    /// The punctual and the late packets. Each kind is in the order of its times.
    held: [VecDeque<(Instant, Vec<u8>)>; 2],
}

impl Lane {
    pub fn new(shape: Shape, seed: u64, now: Instant) -> Self {
        Self {
            shape,
            random: seed,
            busy_until: now,
            held: Default::default(),
        }
    }

    /// Draws from SplitMix64.
    fn happens(&mut self, share: f64) -> bool {
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut bits = self.random;
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((bits ^ (bits >> 31)) as f64) < share * u64::MAX as f64
    }

    pub fn push(&mut self, packet: &[u8], now: Instant) {
        let shape = self.shape;
        if self.happens(shape.loss) || self.held[0].len() + self.held[1].len() >= MAX_HELD {
            return;
        }
        self.busy_until = self.busy_until.max(now);
        if shape.rate > 0.0 {
            if (self.busy_until - now).as_secs_f64() * shape.rate / 8.0 > shape.queue {
                return;
            }
            let bits = 8 * (packet.len() + FRAMING);
            self.busy_until += Duration::from_secs_f64(bits as f64 / shape.rate);
        }
        let is_late = self.happens(shape.reorder);
        let due = self.busy_until + shape.delay + shape.reorder_by * u32::from(is_late);
        self.held[usize::from(is_late)].push_back((due, packet.to_vec()));
    }

    fn next(&self) -> Option<(Instant, usize)> {
        (0..2)
            .filter_map(|kind| Some((self.held[kind].front()?.0, kind)))
            .min()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next().map(|(due, _)| due)
    }

    /// The next packet whose time has come.
    pub fn pop(&mut self, now: Instant) -> Option<Vec<u8>> {
        let (_, kind) = self.next().filter(|&(due, _)| due <= now)?;
        self.held[kind].pop_front().map(|(_, packet)| packet)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// Offers numbered frames of 1,000 bytes, `gap` apart. Returns when each came out.
    fn carry(shape: Shape, count: u32, gap: Duration) -> Vec<(Duration, u32)> {
        let start = Instant::now();
        let mut lane = Lane::new(shape, 1, start);
        for number in 0..count {
            let mut packet = [0; 1000 - FRAMING];
            packet[..4].copy_from_slice(&number.to_be_bytes());
            lane.push(&packet, start + gap * number);
        }
        std::iter::from_fn(|| {
            let due = lane.deadline()?;
            assert!(lane.pop(due - Duration::from_nanos(1)).is_none());
            let number = u32::from_be_bytes(*lane.pop(due)?.first_chunk()?);
            Some((due - start, number))
        })
        .collect()
    }

    #[test]
    fn a_burst_leaves_at_the_rate_and_overflows_the_queue() {
        let shape = Shape {
            rate: 8e6,
            queue: 2500.0,
            delay: 10 * MS,
            ..Shape::default()
        };
        let expected = [(11 * MS, 0), (12 * MS, 1), (13 * MS, 2)];
        assert_eq!(carry(shape, 10, Duration::ZERO), expected);
    }

    #[test]
    fn loss_and_reordering_hit_their_shares() {
        let shape = Shape {
            loss: 0.1,
            reorder: 0.05,
            reorder_by: 5 * MS,
            ..Shape::default()
        };
        let arrivals = carry(shape, 10_000, MS);
        assert!((8900..9100).contains(&arrivals.len()));
        assert!(arrivals.is_sorted_by_key(|&(time, _)| time));
        let overtaken = arrivals.windows(2).filter(|pair| pair[1].1 < pair[0].1);
        assert!((380..520).contains(&overtaken.count()));
    }
}
