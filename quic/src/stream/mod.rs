//! Streams: their life cycle, flow control and scheduling.
//!
//! A stream has a receiving and a sending half. Each is dropped when it is done, and the stream
//! goes with the last. Queues name streams by slot key, so an entry that outlives its stream is
//! skipped.

mod control;
mod credit;
mod grant;
mod read;
mod receive;
mod schedule;
mod table;
mod transmit;
mod write;

use std::collections::VecDeque;

pub use read::{Exact, Peek, Read};
pub(crate) use receive::Guess;
pub use schedule::Priority;
pub(crate) use transmit::NextData;
pub(crate) use write::Source;
pub use write::Written;

use self::credit::Credit;
use self::receive::RecvHalf;
use self::schedule::Queue;
use self::table::{Count, Numbering, Table};
use self::write::SendHalf;
use crate::base::Side;
use crate::base::error::{Fault, OpenError, TransportCode};
use crate::base::id::{AppCode, StreamId, StreamKind};
use crate::base::slab::Key;
use crate::base::version::Version;
use crate::buffer::budget::Account;
use crate::buffer::map::AppRecvBufMap;
use crate::buffer::send::Spares;
use crate::event::Event;
use crate::outgoing::LimitSignal;
use crate::wire::params::Limits;

/// A flow-control window's starting size and ceiling.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    pub(crate) initial: u64,
    pub(crate) max: u64,
}

/// The part of the configuration that concerns streams.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) stream_window: Window,
    pub(crate) connection_window: Window,
    /// How many the peer may have open, by kind.
    pub(crate) max_streams: [u64; 2],
    pub(crate) send_buffer: u64,
}

impl Settings {
    /// What a new connection reserves in its map's budget.
    pub(crate) fn initial_cost(&self) -> u64 {
        AppRecvBufMap::cost(
            self.connection_window.initial,
            self.max_streams.iter().sum(),
        )
    }
}

#[derive(Debug)]
struct Stream {
    id: StreamId,
    recv: Option<RecvHalf>,
    send: Option<SendHalf>,
    /// The code of the peer's STOP_SENDING, which outlives the sending half.
    stopped: Option<AppCode>,
    priority: Priority,
    /// [`StreamSignal`](crate::outgoing::StreamSignal) bits waiting to be sent.
    signals: u8,
    was_early: bool,
}

/// Byte counts for the statistics.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub(crate) received: u64,
    pub(crate) in_order: u64,
    pub(crate) copied: u64,
    pub(crate) sent: u64,
    pub(crate) resent: u64,
}

#[derive(Debug)]
enum Notice {
    Readable(Key),
    Other(Event),
}

#[derive(Debug)]
pub(crate) struct Streams {
    side: Side,
    numbering: Numbering,
    settings: Settings,
    table: Table,
    ours: [Count; 2],
    theirs: [Count; 2],
    theirs_closed: [u64; 2],
    /// Kinds that the application asked for in vain.
    wanted: [bool; 2],
    /// `None` until the peer's transport parameters, or remembered ones, are known.
    peer: Option<Limits>,
    notices: VecDeque<Notice>,
    most_open: usize,

    account: Option<Account>,
    credit: Credit,
    consumed: u64,
    /// The sum of what readers are waiting for.
    awaited: u64,
    gaps: usize,
    /// By how many bytes the frames among many gaps have been too short.
    shortfall: usize,
    guess: Guess,

    send_limit: u64,
    written: u64,
    held: u64,
    held_limit: u64,
    spares: Spares,
    blocked_at: Option<u64>,
    sendable: Queue,
    turn: (Key, u64),
    /// Streams whose writer waits for the connection's credit or buffer.
    waiting: Queue,
    /// The peer needs the careful rules of quiceh.
    pub(crate) careful: bool,

    signalling: VecDeque<Key>,
    signals: smallvec::SmallVec<[LimitSignal; 6]>,
    pub(crate) totals: Totals,
}

impl Streams {
    pub(crate) fn new(side: Side, version: Version, settings: Settings, hash_key: u64) -> Self {
        Self {
            side,
            numbering: Numbering(version),
            settings,
            table: Table::new(hash_key),
            ours: [Count::default(); 2],
            theirs: settings.max_streams.map(|limit| Count { opened: 0, limit }),
            theirs_closed: [0; 2],
            wanted: [false; 2],
            peer: None,
            notices: VecDeque::new(),
            most_open: 0,
            account: None,
            credit: Credit::new(settings.connection_window.initial),
            consumed: 0,
            awaited: 0,
            gaps: 0,
            shortfall: 0,
            guess: Guess::default(),
            send_limit: 0,
            written: 0,
            held: 0,
            held_limit: write::SMALLEST_SEND_BUFFER.min(settings.send_buffer),
            spares: Spares::default(),
            blocked_at: None,
            sendable: Queue::default(),
            turn: (Key::NONE, 0),
            waiting: Queue::default(),
            careful: false,
            signalling: VecDeque::new(),
            signals: smallvec::SmallVec::new(),
            totals: Totals::default(),
        }
    }

    /// Ties the connection to `bufs` on first use. Returns false if it is tied to another map.
    #[inline]
    pub(crate) fn bind(&mut self, bufs: &mut AppRecvBufMap) -> bool {
        bufs.collect_orphans();
        let cost =
            || AppRecvBufMap::cost(self.credit.window, self.settings.max_streams.iter().sum());
        bufs.owns(
            self.account
                .get_or_insert_with(|| bufs.open_account(cost())),
        )
    }

    /// Takes the peer's limits, or the remembered ones for 0-RTT, and lets streams be opened.
    pub(crate) fn start(&mut self, version: Version, peer: Limits) {
        self.numbering = Numbering(version);
        self.peer = Some(peer);
        self.on_max_data(peer.max_data);
        self.on_max_streams(StreamKind::Bidi, peer.max_streams_bidi);
        self.on_max_streams(StreamKind::Uni, peer.max_streams_uni);
        let early: Vec<_> = self
            .table
            .slots
            .iter()
            .map(|(key, stream)| (key, stream.id))
            .collect();
        for (key, id) in early {
            self.raise_send_limit(key, self.initial_send_limit(id));
        }
    }

    pub(crate) fn set_version(&mut self, version: Version) {
        self.numbering = Numbering(version);
    }

    /// Forgets every stream, after the server has rejected 0-RTT.
    pub(crate) fn restart(&mut self) {
        let mut fresh = Self::new(
            self.side,
            self.numbering.0,
            self.settings,
            self.table.hash_key(),
        );
        fresh.account = self.account.take();
        fresh.wanted = [0, 1].map(|kind| self.wanted[kind] || self.ours[kind].opened > 0);
        *self = fresh;
    }

    pub(crate) fn count(&self) -> usize {
        self.table.slots.len()
    }

    pub(crate) fn was_early(&self, id: StreamId) -> bool {
        self.table.get(id).is_some_and(|stream| stream.was_early)
    }

    pub(crate) fn is_within_limit(&self, id: StreamId) -> bool {
        let counts = if id.initiator() == self.side {
            &self.ours
        } else {
            &self.theirs
        };
        self.numbering
            .index(id)
            .is_some_and(|index| index < counts[id.kind() as usize].limit)
    }

    pub(crate) fn open(&mut self, kind: StreamKind) -> Result<StreamId, OpenError> {
        let Count { opened, limit } = self.ours[kind as usize];
        if opened >= self.numbering.max_count() {
            return Err(OpenError::Exhausted);
        }
        if opened >= limit {
            let first_refusal = !std::mem::replace(&mut self.wanted[kind as usize], true);
            if self.peer.is_none() {
                return Err(OpenError::NotReady);
            }
            if first_refusal {
                self.signal(LimitSignal::StreamsBlocked(kind));
            }
            return Err(OpenError::Blocked);
        }
        self.ours[kind as usize].opened += 1;
        let id = self.numbering.id(self.side, kind, opened);
        self.create(id);
        Ok(id)
    }

    fn initial_send_limit(&self, id: StreamId) -> u64 {
        self.peer.map_or(0, |peer| match id.kind() {
            StreamKind::Uni => peer.max_stream_data_uni,
            StreamKind::Bidi if id.initiator() == self.side => peer.max_stream_data_bidi_remote,
            StreamKind::Bidi => peer.max_stream_data_bidi_local,
        })
    }

    fn create(&mut self, id: StreamId) {
        let (ours, bidi) = (id.initiator() == self.side, id.kind() == StreamKind::Bidi);
        self.table.insert(Stream {
            id,
            recv: (bidi || !ours).then(|| RecvHalf::new(self.settings.stream_window.initial)),
            send: (bidi || ours).then(|| SendHalf::new(self.initial_send_limit(id))),
            stopped: None,
            priority: Priority::default(),
            signals: 0,
            was_early: false,
        });
        self.most_open = self.most_open.max(self.count());
    }

    /// The stream that a frame names, opened if it is new. `None` if it has come and gone.
    ///
    /// `from_sender` says that the frame is one that only a stream's sender may send.
    fn named_by_peer(&mut self, id: StreamId, from_sender: bool) -> Result<Option<Key>, Fault> {
        let state_error = |reason| Err(Fault::new(TransportCode::STREAM_STATE_ERROR, reason));
        let (ours, kind) = (id.initiator() == self.side, id.kind());
        if kind == StreamKind::Uni && ours == from_sender {
            return state_error("frame against the direction of a unidirectional stream");
        }
        if let Some((key, _)) = self.table.find(id) {
            return Ok(Some(key));
        }
        let Some(index) = self.numbering.index(id) else {
            return state_error("VReverso has no stream 0");
        };
        if ours {
            let was_opened = index < self.ours[kind as usize].opened;
            return if was_opened {
                Ok(None)
            } else {
                state_error("frame for a stream that we have not opened")
            };
        }
        let Count { opened, limit } = self.theirs[kind as usize];
        if index >= limit {
            return Err(Fault::new(
                TransportCode::STREAM_LIMIT_ERROR,
                "stream beyond the advertised limit",
            ));
        }
        if index < opened {
            return Ok(None);
        }
        for index in opened..=index {
            self.create(self.numbering.id(id.initiator(), kind, index));
        }
        self.theirs[kind as usize].opened = index + 1;
        self.check_stream_credit(kind);
        Ok(self.table.key(id))
    }

    /// Frees a stream whose halves are both done.
    fn collect(&mut self, key: Key) {
        let is_done = self
            .table
            .slots
            .get(key)
            .is_some_and(|stream| stream.recv.is_none() && stream.send.is_none());
        if is_done
            && let Some(id) = self.table.remove(key)
            && id.initiator() != self.side
        {
            self.theirs_closed[id.kind() as usize] += 1;
            self.check_stream_credit(id.kind());
        }
    }

    fn notify(&mut self, notice: Notice) {
        // Only an application that never polls gets this far behind.
        if self.notices.len() > 4096 + 4 * self.most_open {
            let slots = &self.table.slots;
            self.notices.retain(
                |notice| matches!(notice, Notice::Readable(key) if slots.get(*key).is_some()),
            );
        }
        self.notices.push_back(notice);
    }

    /// May be true although [`Self::poll_event`] then finds only stale entries.
    pub(crate) fn has_events(&self) -> bool {
        !self.notices.is_empty() || self.can_wake_writer()
    }

    pub(crate) fn poll_event(&mut self, may_write: bool) -> Option<Event> {
        while let Some(notice) = self.notices.pop_front() {
            match notice {
                Notice::Other(event) => return Some(event),
                Notice::Readable(key) => {
                    if let Some(Stream {
                        id,
                        recv: Some(recv),
                        ..
                    }) = self.table.slots.get_mut(key)
                    {
                        recv.announced = false;
                        if recv.is_readable() {
                            return Some(Event::Readable(*id));
                        }
                    }
                }
            }
        }
        if may_write {
            self.wake_writer().map(Event::Writable)
        } else {
            None
        }
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        let blocks = self
            .table
            .slots
            .iter()
            .filter_map(|(_, stream)| stream.recv.as_ref()?.buffer.block());
        if let Some(account) = &self.account {
            blocks.for_each(|block| account.abandon(block));
        }
    }
}
