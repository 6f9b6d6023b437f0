//! What the peer's frames do to the receiving half of a stream.

use std::ops::Range;

use super::credit::Credit;
use super::{Notice, Stream, Streams};
use crate::base::error::{Fault, TransportCode};
use crate::base::id::{AppCode, StreamId};
use crate::base::slab::Key;
use crate::buffer::map::{AppRecvBufMap, Class};
use crate::buffer::recv::{RecvBuffer, Saved, Spot, Tail};
use crate::outgoing::StreamSignal;
use crate::wire::frame::StreamHead;
use crate::wire::number::Hint;

/// A miss adds this much doubt and a hit takes one away, so two packets in three must be hits.
const MISS_DOUBT: u8 = 2;
/// The doubt at which prediction rests, and for how many packets.
const MAX_DOUBT: u8 = 4 * MISS_DOUBT;
const REST_PACKETS: u8 = 32;

/// Gaps that a connection may always have. Its window buys more.
const FREE_GAPS: usize = 1024;
/// Among more gaps than that, a stream's frames must be this long on average.
const SHORTEST_AMONG_GAPS: usize = 256;
/// How many bytes they may fall short of that.
const MAX_SHORTFALL: usize = 4096 * SHORTEST_AMONG_GAPS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RecvState {
    Open,
    /// The application wants no more; what still arrives is counted and dropped.
    Stopped(AppCode),
    /// The application has yet to hear of the peer's reset.
    Reset(AppCode),
}

#[derive(Debug)]
pub(super) struct RecvHalf {
    pub(super) buffer: RecvBuffer,
    pub(super) credit: Credit,
    pub(super) final_size: Option<u64>,
    pub(super) state: RecvState,
    /// How many contiguous bytes the reader waits for.
    pub(super) awaited: usize,
    /// A Readable event is queued.
    pub(super) announced: bool,
    pub(super) fin_shown: bool,
}

impl RecvHalf {
    pub(super) fn new(window: u64) -> Self {
        Self {
            buffer: RecvBuffer::default(),
            credit: Credit::new(window),
            final_size: None,
            state: RecvState::Open,
            awaited: 0,
            announced: false,
            fin_shown: false,
        }
    }

    #[inline]
    pub(super) fn is_complete(&self) -> bool {
        self.final_size == Some(self.buffer.contiguous())
    }

    #[inline]
    pub(super) fn is_readable(&self) -> bool {
        match self.state {
            RecvState::Open => self.buffer.readable() >= self.awaited.max(1) || self.is_complete(),
            RecvState::Stopped(_) => false,
            RecvState::Reset(_) => true,
        }
    }

    /// Checks data up to `end` against the final size and both limits, and charges for it.
    /// Returns how much new credit it took.
    #[inline(always)]
    fn charge(&mut self, end: u64, is_final: bool, connection: &mut Credit) -> Result<u64, Fault> {
        if self.final_size.is_some_and(|size| end > size) || (is_final && end < self.credit.used) {
            return Err(Fault::new(
                TransportCode::FINAL_SIZE_ERROR,
                "a stream's final size changed",
            ));
        }
        let new = end.saturating_sub(self.credit.used);
        if end > self.credit.limit || connection.used + new > connection.limit {
            return Err(Fault::new(
                TransportCode::FLOW_CONTROL_ERROR,
                "data beyond the flow-control limit",
            ));
        }
        self.credit.used += new;
        connection.used += new;
        if is_final {
            self.final_size = Some(end);
        }
        Ok(new)
    }
}

/// The prediction that a standard packet starts with the next bytes of the last stream.
#[derive(Debug, Default)]
pub(crate) struct Guess {
    /// The stream, and the size of its last frame's fields.
    last: Option<(StreamId, usize)>,
    doubt: u8,
    rest: u8,
}

impl Guess {
    /// Learns from a STREAM frame that filled most of its packet.
    #[inline]
    pub(crate) fn learn(&mut self, head: &StreamHead, fields_len: usize) {
        // The first frame may leave out its offset; the second cannot.
        let offset_len = if head.offset == 0 { 2 } else { 0 };
        self.last = Some((head.id, fields_len + offset_len));
    }

    /// All the data of this many packets could stay in the predicted stream's buffer.
    #[inline]
    pub(crate) fn hit(&mut self, packets: usize) {
        self.doubt = usize::from(self.doubt).saturating_sub(packets) as u8;
    }

    /// Data had to be moved back to the datagram, which costs more than not guessing.
    pub(crate) fn miss(&mut self) {
        self.doubt = (self.doubt + MISS_DOUBT).min(MAX_DOUBT);
        if self.doubt == MAX_DOUBT {
            self.rest = REST_PACKETS;
        }
    }
}

impl Streams {
    pub(crate) fn guess(&mut self) -> &mut Guess {
        &mut self.guess
    }

    /// Keeps a buffer ready for the next new stream.
    #[inline]
    pub(crate) fn stock(&self, bufs: &mut AppRecvBufMap) {
        bufs.stock(Class::for_window(self.settings.stream_window.initial));
    }

    /// Where to decrypt `len` bytes by an unauthenticated VReverso hint.
    #[inline(always)]
    pub(crate) fn hinted_spot(
        &mut self,
        hint: Hint,
        len: usize,
        bufs: &mut AppRecvBufMap,
        saved: &mut Saved,
    ) -> Option<(StreamId, Spot)> {
        let id = StreamId(hint.stream);
        let spot = match self.table.find(id) {
            Some((_, stream)) => {
                let recv = stream
                    .recv
                    .as_ref()
                    .filter(|recv| recv.state == RecvState::Open)?;
                recv.buffer.spot(
                    hint.expand_offset(recv.buffer.contiguous()),
                    0,
                    len,
                    recv.credit.window,
                    bufs,
                    saved,
                )
            }
            None if id.0 != 0 && id.initiator() != self.side => RecvBuffer::default().spot(
                hint.expand_offset(0),
                0,
                len,
                self.settings.stream_window.initial,
                bufs,
                saved,
            ),
            None => None,
        };
        Some((id, spot?))
    }

    /// Where to decrypt `len` bytes of a standard packet, by prediction.
    #[inline(always)]
    pub(crate) fn predicted_spot(
        &mut self,
        len: usize,
        bufs: &mut AppRecvBufMap,
        saved: &mut Saved,
    ) -> Option<(StreamId, Spot)> {
        if self.guess.rest > 0 {
            self.guess.rest -= 1;
            return None;
        }
        let (id, fields_len) = self.guess.last?;
        let recv = self.table.find(id)?.1.recv.as_ref();
        let recv = recv.filter(|recv| recv.state == RecvState::Open && !recv.is_complete())?;
        Some((
            id,
            recv.buffer.spot(
                recv.buffer.highest(),
                fields_len,
                len,
                recv.credit.window,
                bufs,
                saved,
            )?,
        ))
    }

    /// Validates and charges a STREAM frame. Returns its stream if the data is wanted.
    #[inline(always)]
    pub(crate) fn admit(&mut self, head: &StreamHead, early: bool) -> Result<Option<Key>, Fault> {
        let key = match self.table.find(head.id) {
            Some((key, Stream { recv: Some(_), .. })) => Some(key),
            _ => self.named_by_peer(head.id, true)?,
        };
        let Some((
            key,
            Stream {
                recv: Some(recv),
                was_early,
                ..
            },
        )) = key.and_then(|key| Some((key, self.table.slots.get_mut(key)?)))
        else {
            return Ok(None);
        };
        *was_early |= early;
        let charged = recv.charge(head.end(), head.fin, &mut self.credit)?;
        let is_open = recv.state == RecvState::Open;
        if !is_open
            || recv.credit.used == recv.credit.limit
            || self.credit.used == self.credit.limit
        {
            self.after_unusual_frame(key, if is_open { 0 } else { charged });
        }
        Ok(is_open.then_some(key))
    }

    /// Deals with `dropped` unwanted bytes, and with a peer that has used up its credit.
    #[cold]
    fn after_unusual_frame(&mut self, key: Key, dropped: u64) {
        self.consumed += dropped;
        self.check_credit(key);
        if let Some(stream) = self.table.slots.get_mut(key) {
            stream.recv.take_if(|recv| {
                matches!(recv.state, RecvState::Stopped(_)) && recv.final_size.is_some()
            });
        }
        self.collect(key);
    }

    /// Keeps the data of an admitted frame where it was decrypted: at `data` within `spot`.
    /// Returns false, having changed nothing, if it has to be copied instead.
    #[inline(always)]
    pub(crate) fn keep_placed(
        &mut self,
        key: Key,
        head: &StreamHead,
        spot: &Spot,
        data: Range<usize>,
        bufs: &mut AppRecvBufMap,
    ) -> bool {
        self.store(key, head, |recv, copied| {
            *copied += recv.buffer.adopt(spot, data, head.offset, bufs)?;
            Some(recv.buffer.commit(head.offset..head.end()))
        })
    }

    /// The highest offset of an open stream, and the room after it.
    #[inline]
    pub(crate) fn tail<'m>(
        &self,
        id: StreamId,
        prefix: usize,
        bufs: &'m mut AppRecvBufMap,
    ) -> Option<(u64, Tail<'m>)> {
        let recv = self
            .table
            .get(id)?
            .recv
            .as_ref()
            .filter(|recv| recv.state == RecvState::Open)?;
        Some((recv.buffer.highest(), recv.buffer.tail(prefix, bufs)?))
    }

    /// Validates, charges and records data that was decrypted onto a stream's tail.
    pub(crate) fn keep_tail(&mut self, head: &StreamHead) -> Result<(), Fault> {
        if let Some(key) = self.admit(head, false)? {
            self.store(key, head, |recv, _| {
                Some(recv.buffer.commit(head.offset..head.end()))
            });
        }
        Ok(())
    }

    /// Copies the data of an admitted frame into its stream.
    pub(crate) fn copy_in(
        &mut self,
        key: Key,
        head: &StreamHead,
        data: &[u8],
        bufs: &mut AppRecvBufMap,
    ) -> Result<(), Fault> {
        self.store(key, head, |recv, copied| {
            Some(
                recv.buffer
                    .write(head.offset, data, recv.credit.window, bufs, copied),
            )
        });
        self.check_gaps(key, head.len)
    }

    /// `put` stores the data and returns how much was new.
    #[inline(always)]
    fn store(
        &mut self,
        key: Key,
        head: &StreamHead,
        put: impl FnOnce(&mut RecvHalf, &mut u64) -> Option<u64>,
    ) -> bool {
        let Some(Stream {
            recv: Some(recv), ..
        }) = self.table.slots.get_mut(key)
        else {
            return false;
        };
        let (contiguous, gaps) = (recv.buffer.contiguous(), recv.buffer.gaps());
        let Some(new) = put(recv, &mut self.totals.copied) else {
            return false;
        };
        self.totals.received += new;
        if head.offset <= contiguous {
            self.totals.in_order += new;
        }
        self.gaps = self.gaps + recv.buffer.gaps() - gaps;
        let has_news = recv.buffer.contiguous() > contiguous
            || (head.fin && recv.is_complete() && !recv.fin_shown);
        if !recv.announced && has_news && recv.is_readable() {
            recv.announced = true;
            self.notify(Notice::Readable(key));
        }
        true
    }

    /// Bounds what gaps cost, after a stream has stored a frame of `len` bytes.
    #[inline]
    pub(crate) fn check_gaps(&mut self, key: Key, len: usize) -> Result<(), Fault> {
        if self.gaps <= FREE_GAPS {
            Ok(())
        } else {
            self.check_many_gaps(key, len)
        }
    }

    #[cold]
    fn check_many_gaps(&mut self, key: Key, len: usize) -> Result<(), Fault> {
        // Each frame may shift the stream's whole list of gaps, and has to pay for that in bytes.
        let recv = self
            .table
            .slots
            .get(key)
            .and_then(|stream| stream.recv.as_ref());
        if recv.is_some_and(|recv| recv.buffer.gaps() > FREE_GAPS) {
            self.shortfall = (self.shortfall + SHORTEST_AMONG_GAPS).saturating_sub(len);
        }
        // Losing every other full packet of a window makes a quarter of this many.
        if (self.gaps - FREE_GAPS) as u64 > self.credit.window / 512 {
            Err(Fault::violation(
                "too many gaps in the received stream data",
            ))
        } else if self.shortfall > MAX_SHORTFALL {
            Err(Fault::violation(
                "too many tiny frames among the gaps of a stream",
            ))
        } else {
            Ok(())
        }
    }

    pub(crate) fn on_reset(
        &mut self,
        id: StreamId,
        code: AppCode,
        final_size: u64,
        bufs: &mut AppRecvBufMap,
    ) -> Result<(), Fault> {
        let Some(key) = self.named_by_peer(id, true)? else {
            return Ok(());
        };
        let Some(Stream {
            recv: Some(recv), ..
        }) = self.table.slots.get_mut(key)
        else {
            return Ok(());
        };
        let was_complete = recv.is_complete();
        let mut dropped = recv.charge(final_size, true, &mut self.credit)?;
        // A stream that has arrived whole is still delivered (RFC 9000 section 3.2).
        if recv.state == RecvState::Open && !was_complete {
            recv.state = RecvState::Reset(code);
            dropped = final_size - recv.buffer.read();
            self.gaps -= recv.buffer.gaps();
            self.awaited -= std::mem::take(&mut recv.awaited) as u64;
            recv.buffer.release(bufs);
            if !std::mem::replace(&mut recv.announced, true) {
                self.notify(Notice::Readable(key));
            }
        }
        self.after_unusual_frame(key, dropped);
        Ok(())
    }

    /// The peer is stuck at `limit`, so any credit that we hold back is worth sending.
    pub(crate) fn on_stream_blocked(&mut self, id: StreamId, limit: u64) -> Result<(), Fault> {
        let Some(key) = self.named_by_peer(id, true)? else {
            return Ok(());
        };
        if let Some(Stream {
            recv: Some(recv), ..
        }) = self.table.slots.get(key)
            && limit == recv.credit.limit
            && recv.buffer.read() + recv.credit.window > limit
        {
            self.signal_stream(key, StreamSignal::MaxData);
        }
        Ok(())
    }
}
