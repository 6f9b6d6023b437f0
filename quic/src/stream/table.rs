//! Which streams exist, and how many more each end may open.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hasher};

use super::Stream;
use crate::base::Side;
use crate::base::id::{StreamId, StreamKind};
use crate::base::slab::{Key, Slab};
use crate::base::version::Version;
use crate::wire::frame::MAX_STREAM_COUNT;
use crate::wire::number::HINT_ID_LIMIT;

/// How a version numbers its streams. VReverso has no stream 0, and a lower ceiling.
#[derive(Clone, Copy, Debug)]
pub(super) struct Numbering(pub(super) Version);

impl Numbering {
    fn skipped(self, initiator: Side, kind: StreamKind) -> u64 {
        u64::from(self.0.is_reversed() && initiator == Side::Client && kind == StreamKind::Bidi)
    }

    pub(super) fn id(self, initiator: Side, kind: StreamKind, index: u64) -> StreamId {
        StreamId(
            (index + self.skipped(initiator, kind)) << 2 | (kind as u64) << 1 | initiator as u64,
        )
    }

    /// How many streams of its type come before `id`.
    pub(super) fn index(self, id: StreamId) -> Option<u64> {
        (id.0 >> 2).checked_sub(self.skipped(id.initiator(), id.kind()))
    }

    pub(super) fn max_count(self) -> u64 {
        if self.0.is_reversed() {
            HINT_ID_LIMIT / 4 - 1
        } else {
            MAX_STREAM_COUNT
        }
    }
}

/// The streams of one kind that one end opens.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Count {
    pub(super) opened: u64,
    pub(super) limit: u64,
}

/// A keyed multiplication: the peer picks which IDs stay open, so it must not predict buckets.
#[derive(Clone, Copy, Debug)]
struct IdHash(u64);

impl BuildHasher for IdHash {
    type Hasher = Self;

    fn build_hasher(&self) -> Self {
        *self
    }
}

impl Hasher for IdHash {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    #[inline]
    fn write_u64(&mut self, value: u64) {
        let product = u128::from(self.0 ^ value) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[derive(Debug)]
pub(super) struct Table {
    pub(super) slots: Slab<Stream>,
    keys: HashMap<StreamId, Key, IdHash>,
    /// The last stream looked up: consecutive packets and calls mostly name the same one.
    recent: (StreamId, Key),
}

const NO_STREAM: (StreamId, Key) = (StreamId(u64::MAX), Key::NONE);

impl Table {
    pub(super) fn new(hash_key: u64) -> Self {
        Self {
            slots: Slab::default(),
            keys: HashMap::with_hasher(IdHash(hash_key)),
            recent: NO_STREAM,
        }
    }

    pub(super) fn hash_key(&self) -> u64 {
        self.keys.hasher().0
    }

    #[inline]
    pub(super) fn key(&self, id: StreamId) -> Option<Key> {
        if self.recent.0 == id {
            Some(self.recent.1)
        } else {
            self.keys.get(&id).copied()
        }
    }

    pub(super) fn get(&self, id: StreamId) -> Option<&Stream> {
        self.slots.get(self.key(id)?)
    }

    #[inline]
    pub(super) fn find(&mut self, id: StreamId) -> Option<(Key, &mut Stream)> {
        let key = self.key(id)?;
        self.recent = (id, key);
        Some((key, self.slots.get_mut(key)?))
    }

    pub(super) fn insert(&mut self, stream: Stream) {
        let id = stream.id;
        self.recent = (id, self.slots.insert(stream));
        self.keys.insert(id, self.recent.1);
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<StreamId> {
        let id = self.slots.remove(key)?.id;
        self.keys.remove(&id);
        if self.recent.0 == id {
            self.recent = NO_STREAM;
        }
        Some(id)
    }
}
