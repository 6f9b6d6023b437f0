//! The streams of a connection that the application uses directly.

use std::sync::Arc;
use std::task::Waker;

use revquic::{AppCode, Event, StreamId, StreamKind};
use rustc_hash::FxHashMap;

use super::wake::{Signals, Topic, Wakes};

/// IDs of one kind and one opener are this far apart.
const ID_STEP: u64 = 4;

/// How far a sending half has got. The transport forgets a stream once it is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sending {
    Open,
    Finished,
    Delivered,
    Stopped(AppCode),
    /// We reset it, or the stream has no such half.
    Absent,
}

pub(crate) struct Slot {
    pub reader: Option<Waker>,
    pub writer: Option<Waker>,
    pub sending: Sending,
    /// Halves that the application has not dropped yet.
    halves: u8,
}

impl Slot {
    /// A finished stream stays until it is delivered, so that a shutdown can report its loss.
    fn is_needed(&self) -> bool {
        self.halves > 0 || self.sending == Sending::Finished
    }
}

pub(crate) struct Streams {
    /// The stream limit bounds both the peer's entries and the collisions that it can cause.
    slots: FxHashMap<StreamId, Slot>,
    /// By kind: the peer's streams that wait to be accepted.
    unaccepted: [std::ops::Range<u64>; 2],
}

impl Streams {
    pub(super) fn new(quic: &revquic::Connection) -> Self {
        let first_uni = if quic.is_server() { 2 } else { 3 };
        let lacks_zero = StreamId::new(0).is_some_and(|id| !quic.stream_within_limit(id));
        let first_bidi = match quic.is_server() {
            // VReverso has no stream 0.
            true if lacks_zero => ID_STEP,
            true => 0,
            false => 1,
        };
        Self {
            slots: FxHashMap::default(),
            unaccepted: [first_bidi..first_bidi, first_uni..first_uni],
        }
    }

    pub(crate) fn insert(&mut self, id: StreamId, is_ours: bool) {
        let is_bidi = id.kind() == StreamKind::Bidi;
        let slot = Slot {
            reader: None,
            writer: None,
            sending: match is_bidi || is_ours {
                true => Sending::Open,
                false => Sending::Absent,
            },
            halves: 1 + u8::from(is_bidi),
        };
        self.slots.insert(id, slot);
    }

    pub(super) fn slot(&mut self, id: StreamId) -> &mut Slot {
        let slot = self.slots.get_mut(&id);
        slot.expect("a slot lives as long as its stream's handles")
    }

    pub(crate) fn accept(&mut self, kind: StreamKind) -> Option<StreamId> {
        let waiting = &mut self.unaccepted[kind as usize];
        let id = StreamId::new(waiting.start).filter(|_| !waiting.is_empty())?;
        waiting.start += ID_STEP;
        Some(id)
    }

    pub(super) fn drop_half(&mut self, id: StreamId) {
        let slot = self.slot(id);
        slot.halves -= 1;
        if !slot.is_needed() {
            self.slots.remove(&id);
        }
    }

    /// Whether the peer has acknowledged, or declined, everything that was written.
    pub(super) fn is_delivered(&self, quic: &revquic::Connection) -> bool {
        self.slots.iter().all(|(&id, slot)| match slot.sending {
            Sending::Open => quic.stream_unacked(id).unwrap_or(0) == 0,
            Sending::Finished => false,
            Sending::Delivered | Sending::Stopped(_) | Sending::Absent => true,
        })
    }

    pub(super) fn wake_all(&mut self, wakes: &mut Wakes) {
        for slot in self.slots.values_mut() {
            wakes.task(&mut slot.reader);
            wakes.task(&mut slot.writer);
        }
    }

    pub(super) fn pump(
        &mut self,
        quic: &mut revquic::Connection,
        signals: &Arc<Signals>,
        wakes: &mut Wakes,
    ) {
        while let Some(event) = quic.poll_event() {
            if let Event::Readable(id) | Event::Stopped(id, _) = event
                && id.is_client_initiated() == quic.is_server()
                && self.discover(id)
            {
                wakes.topic(signals, Topic::Accepting(id.kind()));
            }
            match event {
                Event::Readable(id) => {
                    if let Some(slot) = self.slots.get_mut(&id) {
                        wakes.task(&mut slot.reader);
                    }
                }
                Event::Writable(id) => {
                    if let Some(slot) = self.slots.get_mut(&id) {
                        wakes.task(&mut slot.writer);
                    }
                }
                Event::Stopped(id, code) => self.end_sending(id, Sending::Stopped(code), wakes),
                Event::Delivered(id) => self.end_sending(id, Sending::Delivered, wakes),
                Event::StreamsAvailable(kind) => wakes.topic(signals, Topic::Opening(kind)),
                Event::Datagram => wakes.topic(signals, Topic::DatagramArrived),
                Event::Ticket => wakes.topic(signals, Topic::Status),
                _ => {}
            }
        }
    }

    /// Notes a stream of the peer, and the lower ones that it opens too. Returns whether it is new.
    fn discover(&mut self, id: StreamId) -> bool {
        let waiting = &mut self.unaccepted[id.kind() as usize];
        let new = waiting.end..=id.get();
        waiting.end = waiting.end.max(id.get() + ID_STEP);
        let is_new = !new.is_empty();
        for id in new.step_by(ID_STEP as usize).filter_map(StreamId::new) {
            self.insert(id, false);
        }
        is_new
    }

    fn end_sending(&mut self, id: StreamId, outcome: Sending, wakes: &mut Wakes) {
        if let Some(slot) = self.slots.get_mut(&id) {
            slot.sending = outcome;
            wakes.task(&mut slot.writer);
            if !slot.is_needed() {
                self.slots.remove(&id);
            }
        }
    }
}
