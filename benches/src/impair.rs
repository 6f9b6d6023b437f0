//! Seeded loss and reordering.

use crate::stack::{Batch, Flight, MAX_SEGMENTS};

const LOST_PER_THOUSAND: u64 = 10;
const LATE_PER_THOUSAND: u64 = 20;
/// A late datagram is overtaken by up to this many others.
const MAX_LATENESS: u64 = 5;

/// SplitMix64.
#[derive(Default)]
pub struct Random(u64);

impl Random {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % bound
    }
}

#[derive(Default)]
pub struct Impairment {
    random: Random,
    spare: Flight,
}

impl Impairment {
    /// Drops 1% of the flight, delays 2%, and joins the rest into batches again as GRO would.
    pub fn apply(&mut self, flight: &mut Flight) {
        std::mem::swap(flight, &mut self.spare);
        flight.clear();
        let mut arrivals = Vec::new();
        let mut position = 0;
        for batch in self.spare.batches() {
            for datagram in batch.datagrams() {
                position += 2;
                let delay = match self.random.below(1000) {
                    draw if draw < LOST_PER_THOUSAND => continue,
                    draw if draw < LOST_PER_THOUSAND + LATE_PER_THOUSAND => {
                        3 + 2 * self.random.below(MAX_LATENESS)
                    }
                    _ => 0,
                };
                arrivals.push((position + delay, datagram, batch.remote));
            }
        }
        arrivals.sort_by_key(|&(time, ..)| time);
        for (_, datagram, remote) in arrivals {
            let joins = |batch: &Batch| {
                batch.len.is_multiple_of(batch.segment_len)
                    && datagram.len() <= batch.segment_len
                    && batch.count() < MAX_SEGMENTS
            };
            if !flight.batches().last().is_some_and(joins) {
                let batch = flight.push();
                (batch.segment_len, batch.remote) = (datagram.len(), remote);
            }
            if let Some(batch) = flight.batches().last_mut() {
                batch.append(datagram);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loses_one_in_a_hundred_and_delays_two() {
        let mut flight = Flight::default();
        for first in (0..40_000u32).step_by(10_000) {
            let numbers: Vec<u8> = (first..first + 10_000).flat_map(u32::to_be_bytes).collect();
            let batch = flight.push();
            batch.buffer[..numbers.len()].copy_from_slice(&numbers);
            (batch.len, batch.segment_len) = (numbers.len(), 4);
        }
        Impairment::default().apply(&mut flight);
        let arrived: Vec<&[u8]> = flight.batches().iter().flat_map(Batch::datagrams).collect();
        let late = arrived.windows(2).filter(|pair| pair[1] < pair[0]).count();
        assert!(
            (39_540..39_660).contains(&arrived.len()),
            "{}",
            arrived.len()
        );
        assert!((700..900).contains(&late), "{late}");
    }
}
