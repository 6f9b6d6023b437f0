//! One direction of a network path: a drop-tail queue, a wire, and what can go wrong on it.

use std::time::{Duration, Instant};

use revquic::Ecn;

use crate::{Datagram, Rng, ms};

/// Names a link of a [`Sim`](crate::Sim).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkId(pub(crate) usize);

/// How one direction of a path behaves. The default is faultless, unlimited and 10 ms long.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// One-way propagation delay.
    pub delay: Duration,
    /// Bits of UDP payload per second, or `None` for no limit and no queue.
    pub rate: Option<u64>,
    /// Bytes that may wait for the wire. Datagrams past that are dropped.
    pub queue: u64,
    /// The probability that a datagram is lost.
    pub loss: f64,
    /// The probability that a datagram is held back for up to `reorder_delay`.
    pub reorder: f64,
    /// The longest that a reordered datagram, or a duplicate, is held back.
    pub reorder_delay: Duration,
    /// The probability that a datagram arrives twice.
    pub duplicate: f64,
    /// The probability that a datagram, or its duplicate, has a bit flipped or its end cut off.
    pub corrupt: f64,
    /// The largest UDP payload that passes.
    pub mtu: usize,
    /// ECN-capable datagrams that find more than this many bytes queued are marked CE.
    pub mark_above: Option<u64>,
    /// Clears the ECN bits.
    pub bleach: bool,
    /// Drops everything. [`Sim::outage`](crate::Sim::outage) does so for a while.
    pub down: bool,
}

impl Default for Link {
    fn default() -> Self {
        Self {
            delay: ms(10),
            rate: None,
            queue: u64::MAX,
            loss: 0.0,
            reorder: 0.0,
            reorder_delay: ms(10),
            duplicate: 0.0,
            corrupt: 0.0,
            mtu: 1472,
            mark_above: None,
            bleach: false,
            down: false,
        }
    }
}

impl Link {
    /// One direction of a path with this rate and round trip, and one BDP of queue.
    pub fn bottleneck(megabits_per_second: u64, rtt: Duration) -> Self {
        let rate = megabits_per_second * 1_000_000;
        Self {
            delay: rtt / 2,
            rate: Some(rate),
            queue: (rate as f64 / 8.0 * rtt.as_secs_f64()) as u64,
            ..Self::default()
        }
    }

    /// A link that loses, reorders, duplicates and damages datagrams, each with this probability.
    pub fn faulty(probability: f64) -> Self {
        Self {
            loss: probability,
            reorder: probability,
            duplicate: probability,
            corrupt: probability,
            ..Self::default()
        }
    }
}

/// What a link has done so far, in datagrams unless named otherwise.
#[derive(Clone, Copy, Debug, Default)]
pub struct LinkStats {
    /// Handed to the link.
    pub offered: u64,
    /// Their size.
    pub offered_bytes: u64,
    /// Lost at random or in an outage.
    pub lost: u64,
    /// Dropped by the full queue.
    pub overflowed: u64,
    /// Dropped for exceeding the MTU.
    pub too_large: u64,
    /// Held back.
    pub reordered: u64,
    /// Delivered twice.
    pub duplicated: u64,
    /// Damaged.
    pub corrupted: u64,
    /// Marked CE.
    pub marked: u64,
    /// The time that all of them together spent in the queue.
    pub queued_for: Duration,
}

#[derive(Debug)]
pub(crate) struct LinkState {
    pub(crate) link: Link,
    pub(crate) stats: LinkStats,
    pub(crate) down_until: Instant,
    /// When the wire has finished with everything that is queued.
    free_at: Instant,
    rng: Rng,
}

impl LinkState {
    pub(crate) fn new(link: Link, seed: u64, now: Instant) -> Self {
        Self {
            link,
            stats: LinkStats::default(),
            down_until: now,
            free_at: now,
            rng: Rng::new(seed),
        }
    }

    /// Calls `arrive` for each copy of `datagram` that reaches the far end.
    pub(crate) fn carry(
        &mut self,
        mut datagram: Datagram,
        now: Instant,
        mut arrive: impl FnMut(Instant, Datagram),
    ) {
        let Some(departure) = self.enqueue(&mut datagram, now) else {
            return;
        };
        let mut arrival = departure + self.link.delay;
        if self.rng.chance(self.link.duplicate) {
            self.stats.duplicated += 1;
            let lag = self.rng.duration(self.link.reorder_delay);
            arrive(arrival + lag, self.damage(datagram.clone()));
        }
        if self.rng.chance(self.link.reorder) {
            self.stats.reordered += 1;
            arrival += self.rng.duration(self.link.reorder_delay);
        }
        arrive(arrival, self.damage(datagram));
    }

    /// The time at which the datagram has left the queue, unless it is dropped.
    fn enqueue(&mut self, datagram: &mut Datagram, now: Instant) -> Option<Instant> {
        let (link, len) = (&self.link, datagram.bytes.len() as u64);
        self.stats.offered += 1;
        self.stats.offered_bytes += len;
        if datagram.bytes.len() > link.mtu {
            self.stats.too_large += 1;
            return None;
        }
        if link.down || now < self.down_until || self.rng.chance(link.loss) {
            self.stats.lost += 1;
            return None;
        }
        if link.bleach {
            datagram.ecn = Ecn::NotEct;
        }
        let Some(rate) = link.rate else {
            return Some(now);
        };
        let wait = self.free_at.saturating_duration_since(now);
        let queued = (wait.as_secs_f64() * rate as f64 / 8.0) as u64;
        if queued > link.queue {
            self.stats.overflowed += 1;
            return None;
        }
        if datagram.ecn != Ecn::NotEct && link.mark_above.is_some_and(|limit| queued > limit) {
            self.stats.marked += 1;
            datagram.ecn = Ecn::Ce;
        }
        self.stats.queued_for += wait;
        self.free_at = now + wait + Duration::from_nanos(len * 8_000_000_000 / rate);
        Some(self.free_at)
    }

    fn damage(&mut self, mut datagram: Datagram) -> Datagram {
        let bytes = &mut datagram.bytes;
        if bytes.len() > 1 && self.rng.chance(self.link.corrupt) {
            self.stats.corrupted += 1;
            // Headers are a small part of the bytes but steer the receiver, so they get extra hits.
            let reach = self.rng.pick(&[32, usize::MAX]).min(bytes.len());
            let at = self.rng.index(reach);
            match self.rng.index(8) {
                0 => bytes.truncate(at.max(1)),
                _ => bytes[at] ^= 1 << self.rng.index(8),
            }
        }
        datagram
    }
}
