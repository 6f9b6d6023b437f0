//! A limit on the rate of decapsulations.

use std::time::Instant;

/// A token bucket that holds half a second's worth.
pub(crate) struct Budget {
    per_second: f64,
    tokens: f64,
    filled_at: Instant,
}

impl Budget {
    pub(crate) fn new(per_second: u32, now: Instant) -> Self {
        let mut budget = Self {
            per_second: per_second.into(),
            tokens: 0.0,
            filled_at: now,
        };
        budget.tokens = budget.depth();
        budget
    }

    fn depth(&self) -> f64 {
        (self.per_second / 2.0).max(1.0)
    }

    fn fill(&mut self, now: Instant) {
        let earned = now.duration_since(self.filled_at).as_secs_f64() * self.per_second;
        self.tokens = (self.tokens + earned).min(self.depth());
        self.filled_at = self.filled_at.max(now);
    }

    /// The lower half is kept for clients that have proved their address.
    pub(crate) fn spend(&mut self, is_validated: bool, now: Instant) -> bool {
        self.fill(now);
        let reserve = if is_validated {
            0.0
        } else {
            (self.depth() / 2.0).floor()
        };
        let is_affordable = self.tokens >= reserve + 1.0;
        self.tokens -= f64::from(u8::from(is_affordable));
        is_affordable
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_flood_gets_the_rate_and_half_a_burst_and_leaves_the_rest_to_proved_addresses() {
        let start = Instant::now();
        let mut budget = Budget::new(200, start);
        let at = |micros: u64| start + Duration::from_secs(99) + Duration::from_micros(micros);
        let granted = (0..100_000).filter(|tick| budget.spend(false, at(tick * 100)));
        assert!((2049..=2050).contains(&granted.count()));
        let granted = (0..1000).filter(|_| budget.spend(true, at(10_000_000)));
        assert!((50..=51).contains(&granted.count()));
    }
}
