//! A set of integers, kept as sorted ranges that neither overlap nor touch.

use std::ops::Range;

#[derive(Clone, Debug, Default)]
pub(crate) struct RangeSet(Vec<Range<u64>>);

impl RangeSet {
    #[inline]
    pub(crate) fn insert(&mut self, new: Range<u64>) {
        match self.0.last_mut() {
            Some(last) if last.end == new.start => last.end = new.end,
            _ => self.insert_anywhere(new),
        }
    }

    fn insert_anywhere(&mut self, new: Range<u64>) {
        if new.is_empty() {
            return;
        }
        let from = self.0.partition_point(|r| r.end < new.start);
        let to = self.0.partition_point(|r| r.start <= new.end);
        if from == to {
            self.0.insert(from, new);
        } else {
            self.0[from] = self.0[from].start.min(new.start)..self.0[to - 1].end.max(new.end);
            self.0.drain(from + 1..to);
        }
    }

    #[inline]
    pub(crate) fn contains(&self, value: u64) -> bool {
        self.after(value).first().is_some_and(|r| r.start <= value)
    }

    /// The ranges that hold `value` or anything above it.
    #[inline]
    pub(crate) fn after(&self, value: u64) -> &[Range<u64>] {
        match self.0.last() {
            Some(last) if last.end > value => &self.0[self.0.partition_point(|r| r.end <= value)..],
            _ => &[],
        }
    }

    /// The first run of `within` that is not in the set.
    pub(crate) fn first_gap(&self, within: Range<u64>) -> Option<Range<u64>> {
        let mut ranges = self.after(within.start).iter().peekable();
        let start = ranges
            .next_if(|r| r.start <= within.start)
            .map_or(within.start, |r| r.end);
        let end = ranges
            .next()
            .map_or(within.end, |r| r.start.min(within.end));
        (start < end).then_some(start..end)
    }

    /// Removes the ranges that continue a prefix ending at `end`, and returns its new end.
    #[inline]
    pub(crate) fn extend_prefix(&mut self, end: u64) -> u64 {
        if self.0.first().is_none_or(|first| first.start > end) {
            return end;
        }
        let joined = self.0.partition_point(|r| r.start <= end);
        let end = end.max(self.0[joined - 1].end);
        self.0.drain(..joined);
        end
    }

    pub(crate) fn pop_first(&mut self) -> Option<Range<u64>> {
        (!self.0.is_empty()).then(|| self.0.remove(0))
    }
}

impl std::ops::Deref for RangeSet {
    type Target = [Range<u64>];

    fn deref(&self) -> &[Range<u64>] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::rng::Rng;

    #[test]
    fn agrees_with_a_bitmap() {
        for seed in 0..200 {
            let mut rng = Rng::new(seed);
            let mut span = || {
                let start = rng.below(100);
                start..start + rng.below(12)
            };
            let (mut set, mut model) = (RangeSet::default(), [false; 113]);
            for _ in 0..25 {
                let (new, probe) = (span(), span());
                new.clone().for_each(|i| model[i as usize] = true);
                set.insert(new);
                assert!(set.windows(2).all(|pair| pair[0].end < pair[1].start));
                assert!((0..113).all(|i| set.contains(i) == model[i as usize]));
                let absent = |i: &u64| !model[*i as usize];
                let gap: Vec<_> = probe
                    .clone()
                    .skip_while(|i| !absent(i))
                    .take_while(absent)
                    .collect();
                assert_eq!(
                    set.first_gap(probe.clone())
                        .into_iter()
                        .flatten()
                        .collect::<Vec<_>>(),
                    gap
                );
                assert_eq!(
                    Some(set.clone().extend_prefix(probe.start)),
                    (probe.start..).find(absent)
                );
            }
        }
    }
}
