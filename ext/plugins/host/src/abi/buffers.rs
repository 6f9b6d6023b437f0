//! The bytes behind the tags that routines get. They last for one event of the transport.

use pluginop_common::Bytes;

use super::guest::{Guest, Stop, lacking};
use crate::Value;
use crate::permission::Permissions;

/// Past this a plugin gets no more from fields. The host's own are bounded by a packet.
const MAX_BUFFERS: usize = 64;

struct Buffer {
    /// In the arena.
    start: usize,
    len: usize,
    /// How far it may grow.
    capacity: usize,
    /// What has been read.
    cursor: usize,
    needs: Permissions,
    /// The plugin that asked for it. Otherwise it is an input of the outermost routine.
    owner: Option<usize>,
}

#[derive(Default)]
pub(crate) struct Buffers {
    arena: Vec<u8>,
    list: Vec<Buffer>,
    /// Tags are not reused, so one that a plugin has kept leads nowhere.
    first_tag: u64,
}

impl Buffers {
    #[inline]
    pub(crate) fn clear(&mut self) {
        self.first_tag += self.list.len() as u64;
        self.list.clear();
        self.arena.clear();
    }

    #[inline]
    fn add(&mut self, len: usize, capacity: usize, needs: Permissions) -> Bytes {
        self.list.push(Buffer {
            start: self.arena.len() - capacity,
            len,
            capacity,
            cursor: 0,
            needs,
            owner: None,
        });
        Bytes {
            tag: self.first_tag + self.list.len() as u64 - 1,
            max_read_len: len as u64,
            max_write_len: (capacity - len) as u64,
        }
    }

    #[inline]
    pub(crate) fn readable(&mut self, bytes: &[u8], needs: Permissions) -> Bytes {
        self.arena.extend_from_slice(bytes);
        self.add(bytes.len(), bytes.len(), needs)
    }

    #[inline]
    pub(crate) fn writable(&mut self, capacity: usize) -> Bytes {
        self.arena.resize(self.arena.len() + capacity, 0);
        self.add(0, capacity, Permissions::NONE)
    }

    /// For a token that the host has made during this event.
    #[inline]
    fn own(&mut self, bytes: Bytes) -> &mut Buffer {
        &mut self.list[(bytes.tag - self.first_tag) as usize]
    }

    #[inline]
    pub(crate) fn written(&self, bytes: Bytes) -> &[u8] {
        let buffer = &self.list[(bytes.tag - self.first_tag) as usize];
        &self.arena[buffer.start..][..buffer.len]
    }

    /// Appends all of `data`, or returns false.
    #[inline]
    pub(crate) fn fill(&mut self, bytes: Bytes, data: &[u8]) -> bool {
        self.append((bytes.tag - self.first_tag) as usize, data)
    }

    #[inline]
    fn append(&mut self, index: usize, data: &[u8]) -> bool {
        let buffer = &mut self.list[index];
        let fits = data.len() <= buffer.capacity - buffer.len;
        if fits {
            self.arena[buffer.start + buffer.len..][..data.len()].copy_from_slice(data);
            buffer.len += data.len();
        }
        fits
    }

    #[inline]
    pub(crate) fn set_needs(&mut self, bytes: Bytes, needs: Permissions) {
        self.own(bytes).needs = needs;
    }

    /// Drops what has not been read, and returns the length of what has.
    #[inline]
    pub(crate) fn cut_at_cursor(&mut self, bytes: Bytes) -> usize {
        let buffer = self.own(bytes);
        (buffer.len, buffer.capacity) = (buffer.cursor, buffer.cursor);
        buffer.len
    }

    /// A hook reads from the start, and leaves no trace.
    pub(crate) fn rewind(&mut self) -> Vec<usize> {
        let cursors = self.list.iter_mut().map(|buffer| &mut buffer.cursor);
        cursors.map(std::mem::take).collect()
    }

    pub(crate) fn restore(&mut self, cursors: &[usize]) {
        for (buffer, &cursor) in self.list.iter_mut().zip(cursors) {
            buffer.cursor = cursor;
        }
    }
}

/// The value of a field that is no single number.
pub(super) fn give(guest: &mut Guest<'_>, data: &[u8]) -> Result<Bytes, Stop> {
    let buffers = &mut guest.host.buffers;
    if buffers.list.len() >= MAX_BUFFERS {
        return Err(Stop::refused(format!("more than {MAX_BUFFERS} buffers")));
    }
    let bytes = buffers.readable(data, Permissions::NONE);
    buffers.own(bytes).owner = Some(guest.plugin);
    guest.memory.spent += data.len() as u64;
    Ok(bytes)
}

/// The index behind a tag that this plugin was given.
#[inline]
fn find(guest: &Guest<'_>, tag: u64) -> Result<usize, Stop> {
    let host = &*guest.host;
    let index = usize::try_from(tag.wrapping_sub(host.buffers.first_tag)).unwrap_or(usize::MAX);
    let was_passed = || {
        let mut inputs = host.values[guest.inputs.clone()].iter();
        // Not to the hooks of the call, whose reading leaves no trace.
        host.stack.len() > 1
            && !guest.is_hook
            && inputs.any(|input| matches!(input, Value::Bytes(b) if b.tag == tag))
    };
    let is_given = |buffer: &&Buffer| match buffer.owner {
        Some(owner) => owner == guest.plugin || was_passed(),
        None => host.stack.len() == 1 || was_passed(),
    };
    let buffer = host.buffers.list.get(index).filter(is_given);
    let buffer = buffer.ok_or_else(|| Stop::refused("bytes that it was not given"))?;
    match guest.permissions().lacks(buffer.needs) {
        Some(permission) => Err(lacking(permission, "these bytes")),
        None => Ok(index),
    }
}

/// A plugin can pass on only what it has.
pub(super) fn check_passed(guest: &Guest<'_>, values: &[Value]) -> Result<(), Stop> {
    values.iter().try_for_each(|value| match value {
        Value::Bytes(bytes) => find(guest, bytes.tag).map(drop),
        _ => Ok(()),
    })
}

/// Reads up to `len` bytes, and returns how many there were.
#[inline]
pub(super) fn get(
    guest: &mut Guest<'_>,
    tag: u64,
    len: u64,
    at: u32,
    room: u32,
) -> Result<i64, Stop> {
    let index = find(guest, tag)?;
    let Buffers { arena, list, .. } = &mut guest.host.buffers;
    let buffer = &mut list[index];
    let count = (buffer.len - buffer.cursor).min(len.min(room.into()) as usize);
    let out = &mut guest.memory.bytes(at, room)?[..count];
    out.copy_from_slice(&arena[buffer.start + buffer.cursor..][..count]);
    buffer.cursor += count;
    guest.memory.spent += count as u64;
    Ok(count as i64)
}

#[inline]
pub(super) fn put(guest: &mut Guest<'_>, tag: u64, at: u32, len: u32) -> Result<i64, Stop> {
    guest.may_change("writing bytes")?;
    let index = find(guest, tag)?;
    if !(guest.host.buffers).append(index, guest.memory.bytes(at, len)?) {
        return Err(Stop::refused("writing more bytes than there is room for"));
    }
    guest.memory.spent += u64::from(len);
    Ok(len.into())
}
