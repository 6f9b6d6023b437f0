//! What connections have promised to their peers, counted against their map's budget.
//!
//! Flow-control credit is a promise that data will find room. A promise is a number, not an
//! allocation. The ledger is shared, so that a connection can settle up when it is dropped.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use crate::base::slab::Key;

#[derive(Debug)]
pub(super) struct Ledger {
    limit: u64,
    promised: AtomicU64,
    /// Blocks given up by a call that had no access to the map.
    orphans: Mutex<Vec<Key>>,
    has_orphans: AtomicBool,
}

impl Ledger {
    pub(super) fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self {
            limit,
            promised: AtomicU64::new(0),
            orphans: Mutex::default(),
            has_orphans: AtomicBool::new(false),
        })
    }

    pub(super) fn has_room(&self, bytes: u64) -> bool {
        self.promised.load(Relaxed).saturating_add(bytes) <= self.limit
    }

    #[inline]
    pub(super) fn has_orphans(&self) -> bool {
        self.has_orphans.load(Relaxed)
    }

    pub(super) fn take_orphans(&self) -> Vec<Key> {
        let mut orphans = self.orphans.lock().unwrap_or_else(PoisonError::into_inner);
        self.has_orphans.store(false, Relaxed);
        std::mem::take(&mut orphans)
    }
}

/// One connection's share of a ledger.
#[derive(Debug)]
pub(crate) struct Account {
    pub(super) ledger: Arc<Ledger>,
    promised: u64,
}

impl Account {
    /// Records promises that were already made, whether or not they fit.
    pub(super) fn open(ledger: &Arc<Ledger>, promised: u64) -> Self {
        ledger.promised.fetch_add(promised, Relaxed);
        Self {
            ledger: Arc::clone(ledger),
            promised,
        }
    }

    /// Promises more if it fits. Growth that nobody asked for leaves half to new connections.
    pub(crate) fn grow(&mut self, bytes: u64, requested: bool) -> bool {
        let headroom = if requested { 0 } else { self.ledger.limit / 2 };
        let fits = self.ledger.has_room(bytes.saturating_add(headroom));
        if fits {
            self.ledger.promised.fetch_add(bytes, Relaxed);
            self.promised += bytes;
        }
        fits
    }

    /// Leaves a block for the map to collect on its next use.
    pub(crate) fn abandon(&self, block: Key) {
        let mut orphans = self
            .ledger
            .orphans
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        orphans.push(block);
        self.ledger.has_orphans.store(true, Relaxed);
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.ledger.promised.fetch_sub(self.promised, Relaxed);
    }
}
