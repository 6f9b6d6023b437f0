//! How large a Bloom filter must be.

use std::ops::RangeInclusive;

use crate::StartError;
use crate::curve::G1_LEN;

pub(crate) const PARTS: RangeInclusive<usize> = 2..=30;
const MAX_CAPACITY: u32 = 1 << 24;

/// The shape of a key's Bloom filter: equal parts, with one of a ciphertext's slots in each.
///
/// ```
/// let size = revquic_fs0rtt::Size::new(172_800, 0.001)?;
/// assert_eq!(size.secret_bytes() / 1_000_000, 119);
/// assert!(size.failure_rate_after(172_800) <= 0.001);
/// # Ok::<(), revquic_fs0rtt::StartError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub(crate) parts: usize,
    pub(crate) part_len: u32,
}

impl Size {
    /// The smallest filter that fails at no more than `failure_rate` for `capacity` handshakes.
    pub fn new(capacity: u32, failure_rate: f64) -> Result<Self, StartError> {
        if !(1..=MAX_CAPACITY).contains(&capacity) {
            return Err(StartError::Invalid("capacity must be from 1 to 16,777,216"));
        }
        if !(1e-9..=0.25).contains(&failure_rate) {
            return Err(StartError::Invalid(
                "failure_rate must be from 1e-9 to 0.25",
            ));
        }
        let parts = (-failure_rate.log2()).round();
        let erased_share = failure_rate.powf(parts.recip());
        let per_puncture = -((-erased_share).ln_1p() / f64::from(capacity)).exp_m1();
        Ok(Self {
            parts: parts as usize,
            part_len: per_puncture.recip().ceil() as u32,
        })
    }

    /// The number of secret points, `m`.
    pub fn slots(&self) -> u64 {
        self.parts as u64 * u64::from(self.part_len)
    }

    /// How many of them a handshake erases, `k`.
    pub fn slots_per_handshake(&self) -> usize {
        self.parts
    }

    /// The memory that they take.
    pub fn secret_bytes(&self) -> u64 {
        self.slots() * G1_LEN as u64
    }

    /// The chance that a fresh ciphertext finds all its slots erased by `punctures` others.
    pub fn failure_rate_after(&self, punctures: u64) -> f64 {
        let log_kept = (-f64::from(self.part_len).recip()).ln_1p() * punctures as f64;
        (-log_kept.exp_m1()).powi(self.parts as i32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_is_the_smallest_that_keeps_the_promise() {
        for capacity in [1, 2, 1500, 172_800, MAX_CAPACITY] {
            for rate in [0.25, 0.1, 0.01, 0.001, 1e-6, 1e-9] {
                let size = Size::new(capacity, rate).unwrap();
                assert!(PARTS.contains(&size.parts));
                assert!(size.failure_rate_after(capacity.into()) <= rate * (1.0 + 1e-12));
                let smaller = Size {
                    part_len: size.part_len - 1,
                    ..size
                };
                assert!(smaller.failure_rate_after(capacity.into()) > rate);
            }
        }
    }

    #[test]
    fn it_matches_the_papers_formula() {
        let size = Size::new(172_800, 0.001).unwrap();
        let optimum = -172_800.0 * 0.001f64.ln() / 2f64.ln().powi(2);
        assert_eq!(size.parts, 10);
        assert!((size.slots() as f64 / optimum - 1.0).abs() < 1e-4);
    }

    #[test]
    fn nonsense_is_refused() {
        for (capacity, rate) in [
            (0, 0.01),
            (u32::MAX, 0.01),
            (9, 0.0),
            (9, 1.0),
            (9, f64::NAN),
        ] {
            assert!(Size::new(capacity, rate).is_err());
        }
    }
}
