//! The dynamic table (RFC 9204 section 3.2). All entries share one buffer, so a table that has
//! filled once allocates no more.

use std::collections::VecDeque;

use crate::field::FIELD_OVERHEAD;

#[derive(Debug)]
struct Entry<T> {
    /// Counted from the first byte ever stored, modulo 2^32.
    start: u32,
    name_len: u32,
    value_len: u32,
    note: T,
}

impl<T> Entry<T> {
    fn size(&self) -> usize {
        (self.name_len + self.value_len) as usize + FIELD_OVERHEAD
    }
}

/// Entries by absolute index, each with a note of type `T` for the table's owner.
#[derive(Debug)]
pub(super) struct Table<T> {
    entries: VecDeque<Entry<T>>,
    bytes: Vec<u8>,
    /// Where `bytes` begins, counted like `Entry::start`.
    origin: u32,
    evicted: u64,
    size: usize,
    capacity: usize,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        let (entries, bytes) = Default::default();
        Self {
            entries,
            bytes,
            origin: 0,
            evicted: 0,
            size: 0,
            capacity: 0,
        }
    }
}

impl<T> Table<T> {
    /// Keeps lengths and positions well within 32 bits.
    pub const MAX_CAPACITY: u64 = 1 << 28;

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn free(&self) -> usize {
        self.capacity - self.size
    }

    pub fn oldest(&self) -> u64 {
        self.evicted
    }

    pub fn insert_count(&self) -> u64 {
        self.evicted + self.entries.len() as u64
    }

    pub fn set_capacity(&mut self, capacity: usize) {
        self.evict_down_to(capacity);
        self.capacity = capacity;
    }

    #[inline]
    pub fn get(&self, index: u64) -> Option<(&[u8], &[u8])> {
        let entry = self.entry(index)?;
        let start = entry.start.wrapping_sub(self.origin) as usize;
        let (name, rest) = self.bytes[start..].split_at(entry.name_len as usize);
        Some((name, &rest[..entry.value_len as usize]))
    }

    /// The size of an entry that is in the table.
    pub fn size_of(&self, index: u64) -> usize {
        self.entries[(index - self.evicted) as usize].size()
    }

    /// The note of an entry that is in the table.
    pub fn note_mut(&mut self, index: u64) -> &mut T {
        &mut self.entries[(index - self.evicted) as usize].note
    }

    #[inline]
    pub fn note(&self, index: u64) -> Option<&T> {
        self.entry(index).map(|entry| &entry.note)
    }

    /// Adds an entry no larger than the capacity, evicting the oldest as needed.
    pub fn insert(&mut self, name: &[u8], value: &[u8], note: T) {
        let start = self.end();
        self.bytes.extend_from_slice(name);
        self.bytes.extend_from_slice(value);
        self.push(Entry {
            start,
            name_len: name.len() as u32,
            value_len: value.len() as u32,
            note,
        });
    }

    /// Adds a copy of an entry that is in the table. That may evict the original.
    pub fn duplicate(&mut self, index: u64, note: T) {
        let Entry {
            start,
            name_len,
            value_len,
            ..
        } = self.entries[(index - self.evicted) as usize];
        let from = start.wrapping_sub(self.origin) as usize;
        let start = self.end();
        self.bytes
            .extend_from_within(from..from + (name_len + value_len) as usize);
        self.push(Entry {
            start,
            name_len,
            value_len,
            note,
        });
    }

    #[inline]
    fn entry(&self, index: u64) -> Option<&Entry<T>> {
        self.entries
            .get(index.checked_sub(self.evicted)?.try_into().ok()?)
    }

    fn end(&self) -> u32 {
        self.origin.wrapping_add(self.bytes.len() as u32)
    }

    fn push(&mut self, entry: Entry<T>) {
        self.evict_down_to(self.capacity - entry.size());
        self.size += entry.size();
        self.entries.push_back(entry);
        // Moving the live bytes only once as many have died keeps the cost per insertion constant.
        let dead = self.entries[0].start.wrapping_sub(self.origin);
        if dead as usize > self.bytes.len() / 2 {
            self.bytes.drain(..dead as usize);
            self.origin = self.origin.wrapping_add(dead);
        }
    }

    fn evict_down_to(&mut self, size: usize) {
        while self.size > size
            && let Some(entry) = self.entries.pop_front()
        {
            self.size -= entry.size();
            self.evicted += 1;
        }
    }
}
