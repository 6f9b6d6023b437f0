//! One stream's received bytes, laid out contiguously in a block of the application's map.
//!
//! A block is linear. It is taken when the first unread byte arrives and goes back to the pool
//! when the last is consumed, so a reader that keeps up never causes a copy.

mod spot;

use std::ops::Range;

use bytes::Bytes;
pub(crate) use spot::{Saved, Spot, Tail};

use super::map::{AppRecvBufMap, Class, TIGHT_OVERHEAD};
use crate::base::ranges::RangeSet;
use crate::base::slab::Key;

/// Room before the first byte, for the frame header of a predicted packet. One cache line.
const HEADROOM: usize = 64;
/// Compaction should move at most this share of the bytes received.
const COPY_SHARE: u64 = 256;
/// A stream that compacts too much gets larger blocks, up to 32 MiB and 16 times the usual.
const LARGEST_BOOST: Class = Class(25);

#[derive(Debug, Default)]
pub(crate) struct RecvBuffer {
    block: Option<Key>,
    /// The stream offset that lies at `HEADROOM`. Equal to `read` while there is no block.
    base: u64,
    read: u64,
    contiguous: u64,
    /// What has arrived beyond a gap.
    ahead: RangeSet,
    boost: Class,
}

impl RecvBuffer {
    /// Bytes consumed so far.
    #[inline]
    pub(crate) fn read(&self) -> u64 {
        self.read
    }

    /// Bytes received without a gap.
    #[inline]
    pub(crate) fn contiguous(&self) -> u64 {
        self.contiguous
    }

    #[inline]
    pub(crate) fn readable(&self) -> usize {
        (self.contiguous - self.read) as usize
    }

    #[inline]
    pub(crate) fn highest(&self) -> u64 {
        self.ahead.last().map_or(self.contiguous, |range| range.end)
    }

    #[inline]
    pub(crate) fn gaps(&self) -> usize {
        self.ahead.len()
    }

    #[inline]
    fn index(&self, offset: u64) -> usize {
        HEADROOM + (offset - self.base) as usize
    }

    #[inline]
    fn span(&self, range: Range<u64>) -> Range<usize> {
        self.index(range.start)..self.index(range.end)
    }

    /// Every unread run of received bytes, lowest first.
    fn runs(&self) -> impl Iterator<Item = Range<u64>> {
        std::iter::once(self.read..self.contiguous).chain(self.ahead.iter().cloned())
    }

    #[inline]
    pub(crate) fn peek<'b>(&self, map: &'b AppRecvBufMap) -> &'b [u8] {
        self.block.map_or(&[], |key| {
            map.held(key)
                .block
                .get(self.span(self.read..self.contiguous))
        })
    }

    /// Shares the next `len` readable bytes. They must be consumed straight after.
    pub(crate) fn lend(&self, len: usize, map: &mut AppRecvBufMap) -> Bytes {
        let span = self.span(self.read..self.read + len as u64);
        self.block
            .filter(|_| len > 0)
            .map_or_else(Bytes::new, |key| map.block_mut(key).lend(span))
    }

    /// Records bytes that are already in their place, and returns how many were new.
    #[inline]
    pub(crate) fn commit(&mut self, range: Range<u64>) -> u64 {
        if range.start == self.contiguous && self.ahead.is_empty() {
            self.contiguous = range.end;
            return range.end - range.start;
        }
        self.commit_out_of_order(range)
    }

    fn commit_out_of_order(&mut self, range: Range<u64>) -> u64 {
        let new = self
            .missing(range.clone())
            .map(|gap| gap.end - gap.start)
            .sum();
        if range.start <= self.contiguous {
            self.contiguous = self.ahead.extend_prefix(self.contiguous.max(range.end));
        } else {
            self.ahead.insert(range);
        }
        new
    }

    /// The parts of `range` that have not arrived.
    fn missing(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let first = self
            .ahead
            .first_gap(range.start.max(self.contiguous)..range.end);
        std::iter::successors(first, move |gap| self.ahead.first_gap(gap.end..range.end))
    }

    /// Copies in the bytes of `data` that are new, which must lie within `window` of the read
    /// offset. Returns how many were new, and adds every byte moved to `copied`.
    pub(crate) fn write(
        &mut self,
        offset: u64,
        data: &[u8],
        window: u64,
        map: &mut AppRecvBufMap,
        copied: &mut u64,
    ) -> u64 {
        let range = offset..offset + data.len() as u64;
        if self.missing(range.clone()).next().is_none() {
            return 0;
        }
        let key = match self.block {
            Some(key) if self.index(range.end) <= map.held(key).block.len() => key,
            _ => self.make_room(range.end, window, map, copied),
        };
        let block = map.block_mut(key);
        for gap in self.missing(range.clone()) {
            let source = &data[(gap.start - offset) as usize..(gap.end - offset) as usize];
            block
                .get_mut(self.span(gap))
                .expect("unread bytes are never on loan")
                .copy_from_slice(source);
        }
        let new = self.commit(range);
        *copied += new;
        new
    }

    #[inline]
    fn class(&self, window: u64) -> Class {
        Class::for_window(window).max(self.boost)
    }

    fn make_room(
        &mut self,
        end: u64,
        window: u64,
        map: &mut AppRecvBufMap,
        copied: &mut u64,
    ) -> Key {
        let needed = HEADROOM + (end - self.read) as usize;
        let usual = Class::for_window(window);
        let current = self.block.and_then(|key| map.held(key).class);
        if let Some(current) = current
            .filter(|current| (self.highest() - self.read) * COPY_SHARE > current.len() as u64)
        {
            self.boost = Class(current.0 + 1)
                .min(Class(usual.0 + 4))
                .min(LARGEST_BOOST);
        }
        let mut target = None;
        // Half of it must stay free, or compaction could move more than was consumed.
        let small = (needed <= Class::SMALL.len() / 2).then_some(Class::SMALL.min(usual));
        for class in [self.class(window), usual].into_iter().chain(small) {
            let reusable = self
                .block
                .filter(|&key| current >= Some(class) && map.block_mut(key).reclaim());
            target = target.or(reusable).or_else(|| map.take_roomy(class));
        }
        let target = target.unwrap_or_else(|| map.take_tight(needed + needed / 2));
        *copied += self.move_to(target, map);
        target
    }

    /// Moves the unread bytes to the start of `target`, which may be the current block.
    fn move_to(&mut self, target: Key, map: &mut AppRecvBufMap) -> u64 {
        let mut moved = 0;
        if let Some(source) = self.block {
            let shift = (self.read - self.base) as usize;
            for from in self.runs().map(|run| self.span(run)) {
                moved += from.len() as u64;
                map.copy(source, from.clone(), target, from.start - shift);
            }
            // An outgrown block has all its pages touched, so it is not worth pooling.
            if map.held(source).class < map.held(target).class {
                map.free(source);
            } else if source != target {
                map.release(source);
            }
        }
        (self.block, self.base) = (Some(target), self.read);
        moved
    }

    /// Drops `len` readable bytes, and returns how many others it moved to tidy up.
    #[inline]
    pub(crate) fn consume(&mut self, len: usize, map: &mut AppRecvBufMap) -> u64 {
        self.read += len as u64;
        let Some(key) = self.block else { return 0 };
        let span = self.highest() - self.read;
        let (size, is_tight) = (map.held(key).block.len(), map.held(key).class.is_none());
        // While its front is on loan, a roomy block is cheaper to keep filling than to replace.
        if span == 0 && (is_tight || map.block_mut(key).reclaim()) {
            self.release(map);
        } else if is_tight && size > 2 * span as usize + TIGHT_OVERHEAD {
            let smaller = map.take_tight(HEADROOM + span as usize * 3 / 2);
            return self.move_to(smaller, map);
        } else if !is_tight
            && span * COPY_SHARE <= self.read - self.base
            && map.block_mut(key).reclaim()
        {
            // Moving a few bytes now keeps the buffer in cache and avoids moving many later.
            return self.move_to(key, map);
        }
        0
    }

    pub(crate) fn release(&mut self, map: &mut AppRecvBufMap) {
        if let Some(key) = self.discard() {
            map.release(key);
        }
    }

    /// Forgets the unread bytes, and gives up the block.
    pub(crate) fn discard(&mut self) -> Option<Key> {
        (self.base, self.contiguous) = (self.read, self.read);
        if !self.ahead.is_empty() {
            self.ahead = RangeSet::default();
        }
        self.block.take()
    }

    pub(crate) fn block(&self) -> Option<Key> {
        self.block
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_streams_with_wide_windows_all_find_a_spot() {
        const WINDOW: u64 = 1 << 20;
        const BUDGET: usize = 512 << 20;
        // The slack holds only 32 blocks of the size that this window calls for.
        let mut map = AppRecvBufMap::with_budget(BUDGET);
        let mut streams: Vec<RecvBuffer> = (0..200).map(|_| RecvBuffer::default()).collect();
        for stream in &mut streams {
            stream.write(0, &[1; 1000], WINDOW, &mut map, &mut 0);
        }
        for stream in &mut streams {
            stream.consume(1000, &mut map);
        }
        let allocated = map.allocated();
        for stream in &mut streams {
            let spot = stream.spot(1000, 0, 1000, WINDOW, &mut map, &mut Saved::default());
            let spot = spot.expect("the first round left a block for every stream");
            spot.plaintext(&mut map).fill(2);
            assert_eq!(stream.adopt(&spot, 0..1000, 1000, &mut map), Some(0));
            stream.commit(1000..2000);
        }
        assert_eq!(map.allocated(), allocated);

        // The last has a small block, and outgrows it.
        let last = streams.last_mut().unwrap();
        last.write(2000, &[2; 200_000], WINDOW, &mut map, &mut 0);
        assert_eq!(last.peek(&map), [2; 201_000]);
        assert!(map.allocated() <= BUDGET / 8);
    }
}
