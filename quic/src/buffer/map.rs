//! The application's receive memory: a pool of blocks under a budget.
//!
//! An eighth of the budget is slack. It pays for *roomy* blocks, which are powers of two sized
//! from a stream's window and are recycled. Its last quarter is kept for [`Class::SMALL`], so that
//! a few wide windows leave room for thousands of streams that each hold little. When the slack is
//! used up, streams get *tight* blocks, never more than twice the span they hold plus
//! [`TIGHT_OVERHEAD`]. Connections reserve for that case out of the other seven eighths, so the
//! total stays within the budget.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::block::Block;
use super::budget::{Account, Ledger};
use crate::base::slab::{Key, Slab};

/// What a tight block may hold beyond twice its span.
pub(super) const TIGHT_OVERHEAD: usize = 256;

const DEFAULT_BUDGET: u64 = 4 << 30;
const SMALLEST_CLASS: u32 = 14;
/// Blocks that sat in the pool through this many releases are freed.
const TRIM_INTERVAL: u32 = 4096;
/// How many blocks with bytes on loan are watched for their return.
const MAX_ON_LOAN: usize = 16;

/// A roomy block's size, as a power of two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Class(pub(super) u8);

impl Class {
    /// For a stream that cannot have the block that its window calls for. One GRO read fits.
    pub(super) const SMALL: Self = Self(16);

    /// Twice the window, so that compaction never moves more than was consumed.
    #[inline]
    pub(crate) fn for_window(window: u64) -> Self {
        Self((2 * window).next_power_of_two().ilog2().max(SMALLEST_CLASS) as u8)
    }

    pub(super) fn len(self) -> usize {
        1usize.checked_shl(self.0.into()).unwrap_or(usize::MAX)
    }

    fn shelf(self) -> usize {
        usize::from(self.0) - SMALLEST_CLASS as usize
    }
}

pub(super) struct Held {
    pub(super) block: Block,
    /// `None` for a tight block.
    pub(super) class: Option<Class>,
}

#[derive(Default)]
struct Shelf {
    free: Vec<Key>,
    /// The fewest that were free since the last trim.
    unused: usize,
}

/// The memory that stream data is decrypted into, owned by the application.
///
/// Pass the same map to every receive and read call of a connection. One map serves any number of
/// connections on a thread, and recycles its buffers among them.
pub struct AppRecvBufMap {
    blocks: Slab<Held>,
    shelves: Vec<Shelf>,
    on_loan: VecDeque<Key>,
    releases: u32,
    slack: usize,
    roomy_bytes: usize,
    tight_bytes: usize,
    ledger: Arc<Ledger>,
}

impl Default for AppRecvBufMap {
    /// A budget of 4 GiB, which admits about 12,000 server connections with default windows.
    fn default() -> Self {
        Self::with_budget(usize::try_from(DEFAULT_BUDGET).unwrap_or(usize::MAX / 2))
    }
}

impl AppRecvBufMap {
    /// A map that holds at most `bytes`, however its peers behave. Nothing is allocated up front.
    ///
    /// A connection reserves twice its flow-control window and 256 bytes for each stream that its
    /// peer may open. Past the budget, servers refuse connections and windows stop growing.
    /// Outgoing connections are never refused, and bytes handed over by
    /// [`stream_take`](crate::Connection::stream_take) are the application's to bound.
    pub fn with_budget(bytes: usize) -> Self {
        let slack = bytes / 8;
        Self {
            blocks: Slab::default(),
            shelves: Vec::new(),
            on_loan: VecDeque::new(),
            releases: 0,
            slack,
            roomy_bytes: 0,
            tight_bytes: 0,
            ledger: Ledger::new((bytes - slack) as u64),
        }
    }

    /// Bytes of buffer that the map holds, in use or pooled. Most are never touched.
    pub fn allocated(&self) -> usize {
        self.roomy_bytes + self.tight_bytes
    }

    /// What a connection must reserve for this much credit on this many streams.
    pub(crate) fn cost(window: u64, streams: u64) -> u64 {
        2 * window + streams * TIGHT_OVERHEAD as u64
    }

    pub(crate) fn admits(&self, cost: u64) -> bool {
        self.ledger.has_room(cost)
    }

    pub(crate) fn open_account(&self, cost: u64) -> Account {
        Account::open(&self.ledger, cost)
    }

    #[inline]
    pub(crate) fn owns(&self, account: &Account) -> bool {
        Arc::ptr_eq(&self.ledger, &account.ledger)
    }

    #[inline]
    pub(crate) fn collect_orphans(&mut self) {
        if self.ledger.has_orphans() {
            self.ledger
                .take_orphans()
                .into_iter()
                .for_each(|key| self.release(key));
        }
    }

    #[inline]
    pub(super) fn held(&self, key: Key) -> &Held {
        self.blocks
            .get(key)
            .expect("a block lives until its one holder releases it")
    }

    #[inline]
    pub(super) fn block_mut(&mut self, key: Key) -> &mut Block {
        &mut self
            .blocks
            .get_mut(key)
            .expect("a block lives until its one holder releases it")
            .block
    }

    /// Copies unread bytes within a block or into another.
    pub(super) fn copy(&mut self, source: Key, from: Range<usize>, target: Key, to: usize) {
        const WRITABLE: &str = "the target is in bounds and not on loan";
        if let Some((source, target)) = self.blocks.get_pair(source, target) {
            let out = target.block.get_mut(to..to + from.len()).expect(WRITABLE);
            return out.copy_from_slice(source.block.get(from));
        }
        let low = from.start.min(to);
        let bytes = self
            .block_mut(source)
            .get_mut(low..from.start.max(to) + from.len())
            .expect(WRITABLE);
        bytes.copy_within(from.start - low..from.end - low, to - low);
    }

    /// A block from the pool. This never allocates, so it may run before authentication.
    #[inline]
    pub(super) fn take_pooled(&mut self, class: Class) -> Option<Key> {
        let shelf = self.shelves.get_mut(class.shelf())?;
        let key = shelf.free.pop()?;
        shelf.unused = shelf.unused.min(shelf.free.len());
        Some(key)
    }

    /// Like [`Self::take_pooled`], but settles for a small block.
    #[inline]
    pub(super) fn take_pooled_or_small(&mut self, class: Class) -> Option<Key> {
        self.take_pooled(class)
            .or_else(|| self.take_pooled(Class::SMALL))
    }

    /// Undoes [`Self::take_pooled`].
    pub(super) fn put_back(&mut self, key: Key) {
        if let Some(class) = self.held(key).class {
            if self.shelves.len() <= class.shelf() {
                self.shelves.resize_with(class.shelf() + 1, Shelf::default);
            }
            self.shelves[class.shelf()].free.push(key);
        }
    }

    /// Keeps a spare block ready, for the first packet of a new stream to be decrypted into.
    #[inline]
    pub(crate) fn stock(&mut self, class: Class) {
        let in_stock = self
            .shelves
            .get(class.shelf())
            .is_some_and(|shelf| !shelf.free.is_empty());
        if !in_stock
            && self.has_slack(class, 0)
            && let Some(key) = self.take_roomy(class)
        {
            self.put_back(key);
        }
    }

    /// Whether a new block would be allowed once `freed` bytes of roomy blocks are gone.
    fn has_slack(&self, class: Class, freed: usize) -> bool {
        let left = self.slack - (self.roomy_bytes - freed);
        class.len() <= left && (class <= Class::SMALL || left > self.slack / 4)
    }

    fn idle_bytes(&self) -> usize {
        let shelves = self.shelves.iter().zip(SMALLEST_CLASS as u8..);
        let pooled = shelves.map(|(shelf, class)| shelf.free.len() * Class(class).len());
        let lent = self.on_loan.iter().map(|&key| self.held(key).block.len());
        pooled.chain(lent).sum()
    }

    /// A roomy block, unless the slack is used up.
    pub(super) fn take_roomy(&mut self, class: Class) -> Option<Key> {
        self.collect_loans();
        if let Some(key) = self.take_pooled(class) {
            return Some(key);
        }
        if !self.has_slack(class, self.idle_bytes()) {
            return None;
        }
        while !self.has_slack(class, 0) {
            let idle = self.shelves.iter_mut().find_map(|shelf| shelf.free.pop());
            let idle = idle.or_else(|| self.on_loan.pop_front())?;
            self.free(idle);
        }
        self.roomy_bytes += class.len();
        Some(self.blocks.insert(Held {
            block: Block::new(class.len()),
            class: Some(class),
        }))
    }

    pub(super) fn take_tight(&mut self, len: usize) -> Key {
        self.tight_bytes += len;
        self.blocks.insert(Held {
            block: Block::new(len),
            class: None,
        })
    }

    /// Takes a block back for reuse.
    pub(super) fn release(&mut self, key: Key) {
        if self.held(key).class.is_none() {
            return self.free(key);
        }
        if self.block_mut(key).reclaim() {
            self.put_back(key);
        } else {
            self.on_loan.push_back(key);
            if self.on_loan.len() > MAX_ON_LOAN
                && let Some(oldest) = self.on_loan.pop_front()
            {
                self.free(oldest);
            }
        }
        self.releases += 1;
        if self.releases == TRIM_INTERVAL {
            self.trim();
        }
    }

    pub(super) fn free(&mut self, key: Key) {
        match self.blocks.remove(key) {
            Some(Held {
                block,
                class: Some(_),
            }) => self.roomy_bytes -= block.len(),
            Some(Held { block, class: None }) => self.tight_bytes -= block.len(),
            None => {}
        }
    }

    fn collect_loans(&mut self) {
        for _ in 0..self.on_loan.len() {
            match self.on_loan.pop_front() {
                Some(key) if self.block_mut(key).reclaim() => self.put_back(key),
                still_lent => self.on_loan.extend(still_lent),
            }
        }
    }

    #[cold]
    fn trim(&mut self) {
        self.releases = 0;
        let mut shelves = std::mem::take(&mut self.shelves);
        for shelf in &mut shelves {
            // One stays, or the spare would be freed and made again.
            let unused = shelf.unused.min(shelf.free.len()).saturating_sub(1);
            shelf.free.drain(..unused).for_each(|key| self.free(key));
            shelf.unused = shelf.free.len();
        }
        self.shelves = shelves;
    }
}

impl fmt::Debug for AppRecvBufMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AppRecvBufMap")
            .field("allocated", &self.allocated())
            .finish_non_exhaustive()
    }
}
