//! What the application does to the receiving half of a stream.

use bytes::Bytes;

use super::receive::{RecvHalf, RecvState};
use super::{Notice, Stream, Streams};
use crate::base::error::{ReadError, UnknownStream};
use crate::base::id::{AppCode, StreamId};
use crate::base::slab::Key;
use crate::buffer::map::AppRecvBufMap;
use crate::outgoing::{LimitSignal, StreamSignal};

/// A stream's unconsumed in-order bytes, where they were decrypted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peek<'b> {
    /// All of them, however many packets brought them.
    pub data: &'b [u8],
    /// The stream ends with these bytes.
    pub fin: bool,
}

/// What [`stream_peek_exact`](crate::Connection::stream_peek_exact) found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exact<'b> {
    /// The bytes, where they were decrypted.
    Bytes(&'b [u8]),
    /// They are not all there. `Readable` follows when they are, or when they never will be.
    Waiting,
    /// The stream has ended, and all of it was consumed.
    End,
}

/// What a copying read took.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Read {
    /// Bytes copied. Zero without `fin` means that nothing is there yet.
    pub len: usize,
    /// The stream ended with them.
    pub fin: bool,
}

impl Streams {
    /// The open receiving half of `id`. A reset is reported once, and ends the half.
    #[inline]
    fn readable(&mut self, id: StreamId) -> Result<(Key, &mut RecvHalf), ReadError> {
        let (key, stream) = self.table.find(id).ok_or(ReadError::UnknownStream)?;
        if let Some(RecvHalf {
            state: RecvState::Reset(code),
            ..
        }) = stream.recv
        {
            self.end_receiving(key);
            return Err(ReadError::Reset(code));
        }
        let recv = self
            .table
            .slots
            .get_mut(key)
            .and_then(|stream| stream.recv.as_mut());
        Ok((
            key,
            recv.filter(|recv| recv.state == RecvState::Open)
                .ok_or(ReadError::UnknownStream)?,
        ))
    }

    #[inline]
    fn check_map(&self, bufs: &AppRecvBufMap) -> Result<(), ReadError> {
        if self
            .account
            .as_ref()
            .is_none_or(|account| bufs.owns(account))
        {
            Ok(())
        } else {
            Err(ReadError::WrongMap)
        }
    }

    fn end_receiving(&mut self, key: Key) {
        self.drop_unread(key);
        if let Some(stream) = self.table.slots.get_mut(key) {
            stream.recv = None;
        }
        self.collect(key);
    }

    fn drop_unread(&mut self, key: Key) {
        let Some(Stream {
            recv: Some(recv), ..
        }) = self.table.slots.get_mut(key)
        else {
            return;
        };
        self.gaps -= recv.buffer.gaps();
        self.awaited -= std::mem::take(&mut recv.awaited) as u64;
        if let Some((block, account)) = recv.buffer.discard().zip(self.account.as_ref()) {
            account.abandon(block);
        }
    }

    #[inline]
    pub(crate) fn peek<'b>(
        &mut self,
        id: StreamId,
        bufs: &'b AppRecvBufMap,
    ) -> Result<Peek<'b>, ReadError> {
        self.check_map(bufs)?;
        let (key, recv) = self.readable(id)?;
        let peek = Peek {
            data: recv.buffer.peek(bufs),
            fin: recv.is_complete(),
        };
        recv.fin_shown = peek.fin;
        if peek.fin && peek.data.is_empty() {
            self.end_receiving(key);
        }
        Ok(peek)
    }

    pub(crate) fn peek_exact<'b>(
        &mut self,
        id: StreamId,
        len: usize,
        bufs: &'b AppRecvBufMap,
        may_arrive: bool,
    ) -> Result<Exact<'b>, ReadError> {
        self.check_map(bufs)?;
        let (key, recv) = self.readable(id)?;
        let (data, is_complete) = (recv.buffer.peek(bufs), recv.is_complete());
        if let Some(bytes) = data.get(..len) {
            // The caller has not seen the end, so consuming these must not forget the stream.
            recv.fin_shown = false;
            Ok(Exact::Bytes(bytes))
        } else if is_complete && data.is_empty() {
            self.end_receiving(key);
            Ok(Exact::End)
        } else if is_complete || !may_arrive {
            let _open_until_now = self.stop(id, AppCode::default());
            Err(ReadError::Truncated)
        } else {
            self.want(id, len).map(|()| Exact::Waiting)
        }
    }

    #[inline]
    pub(crate) fn consume(
        &mut self,
        id: StreamId,
        len: usize,
        bufs: &mut AppRecvBufMap,
    ) -> Result<(), ReadError> {
        if len == 0 {
            return Ok(());
        }
        self.check_map(bufs)?;
        let (key, recv) = self.readable(id)?;
        if len > recv.buffer.readable() {
            return Err(ReadError::PastEnd);
        }
        let (awaited, moved) = (
            std::mem::take(&mut recv.awaited),
            recv.buffer.consume(len, bufs),
        );
        let is_done = recv.fin_shown && recv.buffer.readable() == 0;
        if is_done {
            recv.buffer.release(bufs);
        }
        self.awaited -= awaited as u64;
        self.totals.copied += moved;
        self.consumed += len as u64;
        self.check_credit(key);
        if is_done {
            self.end_receiving(key);
        }
        Ok(())
    }

    pub(crate) fn take(
        &mut self,
        id: StreamId,
        len: usize,
        bufs: &mut AppRecvBufMap,
    ) -> Result<Bytes, ReadError> {
        if len == 0 {
            return Ok(Bytes::new());
        }
        self.check_map(bufs)?;
        let (_, recv) = self.readable(id)?;
        if len > recv.buffer.readable() {
            return Err(ReadError::PastEnd);
        }
        let bytes = recv.buffer.lend(len, bufs);
        self.consume(id, len, bufs).map(|()| bytes)
    }

    pub(crate) fn read(
        &mut self,
        id: StreamId,
        out: &mut [u8],
        bufs: &mut AppRecvBufMap,
    ) -> Result<Read, ReadError> {
        let Peek { data, fin } = self.peek(id, bufs)?;
        let read = Read {
            len: data.len().min(out.len()),
            fin: fin && data.len() <= out.len(),
        };
        out[..read.len].copy_from_slice(&data[..read.len]);
        self.totals.copied += read.len as u64;
        self.consume(id, read.len, bufs).map(|()| read)
    }

    pub(crate) fn want(&mut self, id: StreamId, contiguous: usize) -> Result<(), ReadError> {
        let (key, recv) = self.readable(id)?;
        let (bytes, before) = (contiguous as u64, recv.awaited as u64);
        let total = (self.awaited - before).saturating_add(bytes);
        let ceiling = self.settings.connection_window.max;
        if bytes > self.settings.stream_window.max || total > ceiling {
            return Err(ReadError::TooLarge);
        }
        // Half as much again keeps the other streams moving meanwhile.
        if !self.widen_connection((total + total / 2).min(ceiling), true)
            && !self.widen_connection(total, true)
        {
            return Err(ReadError::TooLarge);
        }
        self.awaited = total;
        let (_, recv) = self.readable(id)?;
        recv.awaited = contiguous;
        recv.credit.window = recv.credit.window.max(bytes);
        let needs_credit = recv.buffer.read() + bytes > recv.credit.limit;
        if bytes < before && recv.is_readable() && !std::mem::replace(&mut recv.announced, true) {
            self.notify(Notice::Readable(key));
        }
        if needs_credit {
            self.signal_stream(key, StreamSignal::MaxData);
        }
        if self.consumed + total > self.credit.limit {
            self.signal(LimitSignal::MaxData);
        }
        Ok(())
    }

    pub(crate) fn stop(&mut self, id: StreamId, code: AppCode) -> Result<(), UnknownStream> {
        let Some((
            key,
            Stream {
                recv: Some(recv), ..
            },
        )) = self.table.find(id)
        else {
            return Err(UnknownStream);
        };
        if recv.state == RecvState::Open {
            self.consumed += recv.credit.used - recv.buffer.read();
            recv.state = RecvState::Stopped(code);
        }
        if recv.final_size.is_some() {
            self.end_receiving(key);
        } else {
            self.drop_unread(key);
            self.signal_stream(key, StreamSignal::Stop);
        }
        self.check_credit(key);
        Ok(())
    }
}
