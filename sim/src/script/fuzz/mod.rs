//! The fuzz targets that need a connection. Each takes any bytes, and panics only on a bug.

mod connection;
mod placement;

pub use connection::connection;
pub use placement::placement;
use revquic::Version;

use crate::Role;

/// Fewer than a script's reader looks ahead.
const MAX_KEY_UPDATES: usize = 6;

/// Choices read from the fuzzer's bytes. Once those run out, every choice is the first.
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn below(&mut self, bound: usize) -> usize {
        usize::from(self.byte()) % bound
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    /// A number up to 4,080, with small ones as likely as large ones.
    fn size(&mut self) -> u64 {
        u64::from(self.byte()) * self.pick(&[16, 4, 1, 1]) / self.pick(&[1, 1, 1, 16])
    }

    fn bytes(&mut self) -> &'a [u8] {
        let len = usize::from(self.byte()).min(self.0.len());
        self.0.split_off(..len).unwrap_or_default()
    }

    /// How many packets a batch has: mostly a few, sometimes more than get their masks at once.
    fn batch_len(&mut self) -> usize {
        let bound = self.pick(&[6, 6, 16, 70]);
        2 + self.below(bound)
    }

    fn subject(&mut self) -> (Role, Version) {
        let versions = [Version::Reverso, Version::V1, Version::Reverso, Version::V2];
        (self.pick(&Role::BOTH), self.pick(&versions))
    }
}
