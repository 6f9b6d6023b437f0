//! What the application, and the peer's limits, do to the sending half of a stream.
//!
//! Credit is charged when bytes are accepted, so the packet path never looks at it.

use bytes::Bytes;

use super::{Notice, Priority, Stream, Streams};
use crate::base::error::{Fault, UnknownStream, WriteError};
use crate::base::id::{AppCode, StreamId, StreamKind};
use crate::base::slab::Key;
use crate::buffer::send::SendBuffer;
use crate::event::Event;
use crate::outgoing::{LimitSignal, StreamSignal};

/// What a connection buffers beyond two congestion windows.
pub(super) const SMALLEST_SEND_BUFFER: u64 = 256 * 1024;

/// What an idle stream may write when the buffer is full, so that bulk data holds up no header.
const ALLOWANCE: u64 = 4096;

/// What a write accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a write may take only part of the data"]
pub struct Written {
    /// Bytes taken. If fewer than were offered, [`Event::Writable`] follows.
    pub len: usize,
    /// The end of the stream was taken too.
    pub fin: bool,
}

/// The bytes offered to a write.
pub(crate) enum Source<'a> {
    Copied(&'a [u8]),
    Shared(&'a mut Bytes),
}

/// What a stream's writer is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Wait {
    Nothing,
    StreamCredit,
    Connection,
}

#[derive(Debug)]
pub(super) struct SendHalf {
    pub(super) buffer: SendBuffer,
    pub(super) limit: u64,
    /// The code and final size, until the RESET_STREAM is acknowledged.
    pub(super) reset: Option<(AppCode, u64)>,
    pub(super) is_scheduled: bool,
    wait: Wait,
}

impl SendHalf {
    pub(super) fn new(limit: u64) -> Self {
        Self {
            buffer: SendBuffer::default(),
            limit,
            reset: None,
            is_scheduled: false,
            wait: Wait::Nothing,
        }
    }

    fn is_writable(&self) -> bool {
        self.reset.is_none() && !self.buffer.is_finished()
    }
}

impl Streams {
    /// Follows the congestion window: enough to fill it, and to refill it as it is acknowledged.
    #[inline]
    pub(crate) fn size_send_buffer(&mut self, congestion_window: u64) {
        self.held_limit = congestion_window
            .saturating_mul(2)
            .saturating_add(SMALLEST_SEND_BUFFER)
            .min(self.settings.send_buffer);
    }

    /// The stream's key and how many bytes it would take.
    fn room(&mut self, id: StreamId) -> Result<(Key, u64), WriteError> {
        let (key, stream) = self.table.find(id).ok_or(WriteError::UnknownStream)?;
        match (&stream.send, stream.stopped) {
            (_, Some(code)) => Err(WriteError::Stopped(code)),
            (Some(send), _) if send.is_writable() => {
                let buffer = self
                    .held_limit
                    .saturating_sub(self.held)
                    .max(ALLOWANCE.saturating_sub(send.buffer.held()));
                Ok((
                    key,
                    buffer
                        .min(send.limit - send.buffer.written())
                        .min(self.send_limit - self.written),
                ))
            }
            (None, _) if id.kind() == StreamKind::Uni => Err(WriteError::UnknownStream),
            _ => Err(WriteError::Finished),
        }
    }

    pub(crate) fn capacity(&mut self, id: StreamId) -> Result<usize, WriteError> {
        let (key, room) = self.room(id)?;
        if room == 0 {
            self.wait_for_room(key);
        }
        Ok(usize::try_from(room).unwrap_or(usize::MAX))
    }

    pub(crate) fn write(
        &mut self,
        id: StreamId,
        source: Source<'_>,
        fin: bool,
    ) -> Result<Written, WriteError> {
        let (key, room) = self.room(id)?;
        let Some(Stream {
            send: Some(send), ..
        }) = self.table.slots.get_mut(key)
        else {
            return Err(WriteError::UnknownStream);
        };
        let offered = match &source {
            Source::Copied(data) => data.len(),
            Source::Shared(data) => data.len(),
        };
        let len = (offered as u64).min(room) as usize;
        match source {
            Source::Copied(data) => send.buffer.push_copy(&data[..len], &mut self.spares),
            Source::Shared(data) => send
                .buffer
                .push_shared(data.split_to(len), &mut self.spares),
        }
        let written = Written {
            len,
            fin: fin && len == offered,
        };
        if written.fin {
            send.buffer.finish();
        }
        self.written += len as u64;
        self.held += len as u64;
        self.schedule(key);
        if len < offered {
            self.wait_for_room(key);
        }
        Ok(written)
    }

    fn wait_for_room(&mut self, key: Key) {
        let Some(Stream {
            send: Some(send), ..
        }) = self.table.slots.get_mut(key)
        else {
            return;
        };
        if send.wait == Wait::Nothing {
            if send.buffer.written() == send.limit {
                send.wait = Wait::StreamCredit;
                self.signal_stream(key, StreamSignal::Blocked);
            } else {
                send.wait = Wait::Connection;
                self.queue_writer(key);
            }
        }
        if self.written == self.send_limit
            && self.blocked_at.replace(self.send_limit) != Some(self.send_limit)
        {
            self.signal(LimitSignal::Blocked);
        }
    }

    fn queue_writer(&mut self, key: Key) {
        let slots = &self.table.slots;
        if let Some(stream) = slots.get(key) {
            self.waiting.push(key, stream.id, stream.priority);
        }
        // Entries of finished streams pile up while the connection has no credit.
        if self.waiting.len() > 2 * self.most_open + 16 {
            self.waiting.retain(|key| slots.get(key).is_some());
        }
    }

    /// A quarter of the buffer must be free, so that writers are woken for large writes.
    pub(super) fn can_wake_writer(&self) -> bool {
        self.waiting.len() > 0
            && self.written < self.send_limit
            && self.held < self.held_limit - self.held_limit / 4
    }

    /// Writers are woken one at a time, most urgent first, for as long as there is room.
    pub(super) fn wake_writer(&mut self) -> Option<StreamId> {
        while self.can_wake_writer() {
            let key = self.waiting.pop()?;
            if let Some(Stream {
                id,
                send: Some(send),
                ..
            }) = self.table.slots.get_mut(key)
            {
                send.wait = Wait::Nothing;
                if send.is_writable() {
                    if send.buffer.written() < send.limit {
                        return Some(*id);
                    }
                    self.wait_for_room(key);
                }
            }
        }
        None
    }

    pub(super) fn raise_send_limit(&mut self, key: Key, limit: u64) {
        if let Some(Stream {
            send: Some(send), ..
        }) = self.table.slots.get_mut(key)
            && limit > send.limit
        {
            send.limit = limit;
            if send.wait == Wait::StreamCredit {
                send.wait = Wait::Connection;
                self.queue_writer(key);
            }
        }
    }

    pub(crate) fn on_max_stream_data(&mut self, id: StreamId, limit: u64) -> Result<(), Fault> {
        if let Some(key) = self.named_by_peer(id, false)? {
            self.raise_send_limit(key, limit);
        }
        Ok(())
    }

    pub(crate) fn on_max_data(&mut self, limit: u64) {
        self.send_limit = self.send_limit.max(limit);
    }

    pub(crate) fn on_stop_sending(&mut self, id: StreamId, code: AppCode) -> Result<(), Fault> {
        let Some(key) = self.named_by_peer(id, false)? else {
            return Ok(());
        };
        if self.reset_half(key, code)
            && let Some(stream) = self.table.slots.get_mut(key)
        {
            stream.stopped = Some(code);
            self.notify(Notice::Other(Event::Stopped(id, code)));
        }
        Ok(())
    }

    pub(crate) fn reset(&mut self, id: StreamId, code: AppCode) -> Result<(), UnknownStream> {
        let (key, _) = self
            .table
            .find(id)
            .filter(|(_, stream)| stream.send.is_some())
            .ok_or(UnknownStream)?;
        self.reset_half(key, code);
        Ok(())
    }

    /// Returns false if the half was already done or reset.
    fn reset_half(&mut self, key: Key, code: AppCode) -> bool {
        let Some(Stream {
            send: Some(send @ SendHalf { reset: None, .. }),
            ..
        }) = self.table.slots.get_mut(key)
        else {
            return false;
        };
        let buffer = std::mem::take(&mut send.buffer);
        send.reset = Some((code, buffer.sent()));
        // What never left gives its credit back.
        self.written -= buffer.written() - buffer.sent();
        self.held -= buffer.held();
        self.spares.on_end(&buffer);
        self.signal_stream(key, StreamSignal::Reset);
        true
    }

    pub(crate) fn unacked(&self, id: StreamId) -> Result<u64, UnknownStream> {
        let stream = self
            .table
            .get(id)
            .filter(|_| id.kind() == StreamKind::Bidi || id.initiator() == self.side);
        Ok(stream
            .ok_or(UnknownStream)?
            .send
            .as_ref()
            .map_or(0, |send| send.buffer.held()))
    }

    /// Whether the peer has acknowledged all data, FINs and resets.
    pub(crate) fn is_settled(&self) -> bool {
        let mut halves = self
            .table
            .slots
            .iter()
            .filter_map(|(_, stream)| stream.send.as_ref());
        self.held == 0 && halves.all(|send| send.reset.is_none() && send.buffer.is_settled())
    }

    pub(crate) fn set_priority(
        &mut self,
        id: StreamId,
        priority: Priority,
    ) -> Result<(), UnknownStream> {
        let (key, stream) = self.table.find(id).ok_or(UnknownStream)?;
        if std::mem::replace(&mut stream.priority, priority) != priority
            && let Some(send) = &stream.send
        {
            for (is_queued, queue) in [
                (send.is_scheduled, &mut self.sendable),
                (send.wait == Wait::Connection, &mut self.waiting),
            ] {
                if is_queued {
                    queue.retain(|queued| queued != key);
                    queue.push(key, id, priority);
                }
            }
        }
        Ok(())
    }
}
