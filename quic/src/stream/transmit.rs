//! Stream data on its way into packets, and what becomes of it.

use super::write::SendHalf;
use super::{Notice, Stream, Streams};
use crate::base::id::StreamId;
use crate::base::slab::Key;
use crate::buffer::send::{Piece, SendBuffer};
use crate::event::Event;
use crate::outgoing::SentData;
use crate::wire::frame::StreamHead;

/// An incremental stream keeps its turn until a batch ends with at least this much sent.
const SHORTEST_TURN: u64 = 8 * 1024;

/// The data that is next in line, at its full length.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NextData {
    pub(crate) stream: Key,
    pub(crate) id: StreamId,
    pub(crate) piece: Piece,
    /// A bound on how far the peer's idea of this stream's offset is from the piece.
    pub(crate) held: u64,
    pub(crate) is_resend: bool,
}

impl NextData {
    #[inline]
    pub(crate) fn head(&self) -> StreamHead {
        StreamHead {
            id: self.id,
            offset: self.piece.offset,
            len: self.piece.len as usize,
            fin: self.piece.fin,
        }
    }

    #[inline]
    pub(crate) fn record(&self) -> SentData {
        SentData {
            stream: self.stream,
            piece: self.piece,
        }
    }
}

impl Streams {
    pub(super) fn schedule(&mut self, key: Key) {
        if let Some(Stream {
            id,
            priority,
            send: Some(send),
            ..
        }) = self.table.slots.get_mut(key)
            && !send.is_scheduled
            && send.buffer.has_unsent()
        {
            send.is_scheduled = true;
            self.sendable.push(key, *id, *priority);
            // Entries of finished streams pile up behind a more urgent one that never rests.
            if self.sendable.len() > 2 * self.most_open + 16 {
                self.sendable
                    .retain(|key| self.table.slots.get(key).is_some());
            }
        }
    }

    /// Whether a stream other than the first in line may have data.
    #[inline]
    pub(crate) fn has_rivals(&self) -> bool {
        self.sendable.len() > 1
    }

    #[inline]
    pub(crate) fn next_data(&mut self) -> Option<NextData> {
        loop {
            let key = self.sendable.front()?;
            if let Some(Stream {
                id,
                send: Some(send),
                ..
            }) = self.table.slots.get_mut(key)
            {
                if let Some(piece) = send.buffer.next_piece() {
                    return Some(NextData {
                        stream: key,
                        id: *id,
                        piece,
                        held: send.buffer.held(),
                        is_resend: send.buffer.is_resending(),
                    });
                }
                send.is_scheduled = false;
            }
            self.sendable.pop();
        }
    }

    /// Marks the front of the last [`Self::next_data`] as sent, and gives access to its bytes.
    #[inline]
    pub(crate) fn take_data(&mut self, data: &NextData) -> &mut SendBuffer {
        let send = self
            .table
            .slots
            .get_mut(data.stream)
            .and_then(|stream| stream.send.as_mut());
        let buffer = &mut send.expect("the stream was just scheduled").buffer;
        let len = u64::from(data.piece.len);
        *if data.is_resend {
            &mut self.totals.resent
        } else {
            &mut self.totals.sent
        } += len;
        self.turn = (
            data.stream,
            if self.turn.0 == data.stream {
                self.turn.1 + len
            } else {
                len
            },
        );
        buffer.on_sent(data.piece);
        buffer
    }

    /// Ends a batch: the stream that had it goes behind its equals.
    pub(crate) fn end_turn(&mut self) {
        let (key, sent) = self.turn;
        if self.has_rivals() && sent >= SHORTEST_TURN && self.sendable.front() == Some(key) {
            self.turn.1 = 0;
            self.sendable.pop();
            if let Some(stream) = self.table.slots.get(key) {
                self.sendable.push(key, stream.id, stream.priority);
            }
        }
    }

    pub(crate) fn on_data_acked(&mut self, data: SentData) {
        let Some(stream) = self.table.slots.get_mut(data.stream) else {
            return;
        };
        let Some(send @ SendHalf { reset: None, .. }) = &mut stream.send else {
            return;
        };
        self.held -= send.buffer.on_acked(data.piece, &mut self.spares);
        if send.buffer.is_finished() && send.buffer.is_settled() {
            self.spares.on_end(&send.buffer);
            stream.send = None;
            let id = stream.id;
            self.notify(Notice::Other(Event::Delivered(id)));
            self.collect(data.stream);
        }
    }

    pub(crate) fn on_data_lost(&mut self, data: SentData) {
        if let Some(Stream {
            send: Some(send @ SendHalf { reset: None, .. }),
            ..
        }) = self.table.slots.get_mut(data.stream)
        {
            send.buffer.on_lost(data.piece, self.careful);
            self.schedule(data.stream);
        }
    }
}
