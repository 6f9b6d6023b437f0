//! Choosing the frames of a 1-RTT packet on a connection that has extensions.

use super::DATA;
use super::fill::Filled;
use super::packet::{Plan, Purpose};
use crate::base::MIN_DATAGRAM;
use crate::base::error::Fault;
use crate::connection::Connection;
use crate::extension::{Batch, Packet, Slot};
use crate::outgoing::{Payload, Record};
use crate::stream::NextData;
use crate::wire::frame::{ENVELOPE, Frame, STREAM, StreamHead, peek_kind, watched_as};
use crate::wire::header::PacketType;
use crate::wire::order::{Forward, Order, Reader};

/// The most that the length of a STREAM frame takes.
const LENGTH_FIELD: usize = 2;

/// A packet between two slots.
struct Draft<'a, 'b, O> {
    payload: &'a mut Payload<'b, O>,
    plan: &'a Plan,
    lead: Option<NextData>,
    /// Room that is kept for the lead, or for a PING.
    reserved: usize,
    /// Bytes of the payload that the extensions wrote or were shown.
    seen: usize,
    padding: usize,
    has_own_frames: bool,
    min_len: usize,
}

impl<'a, 'b, O: Order> Draft<'a, 'b, O> {
    fn new(payload: &'a mut Payload<'b, O>, plan: &'a Plan) -> Self {
        Self {
            payload,
            plan,
            lead: None,
            reserved: 1,
            seen: 0,
            padding: 0,
            has_own_frames: false,
            min_len: 0,
        }
    }

    fn is_empty(&self) -> bool {
        self.payload.writer.written() == self.padding && self.lead.is_none()
    }

    fn room(&self) -> usize {
        self.payload.writer.room().saturating_sub(self.reserved)
    }
}

impl Connection {
    #[inline]
    pub(super) fn offers_slots(&self, kind: PacketType) -> bool {
        self.extensions.is_some() && self.established && kind == PacketType::OneRtt
    }

    #[inline(never)]
    pub(super) fn fill_extended<O: Order>(
        &mut self,
        payload: &mut Payload<'_, O>,
        plan: &Plan,
    ) -> Filled {
        let mut draft = Draft::new(payload, plan);
        if self.is_open()
            && let Err(fault) = self.fill_slots(&mut draft)
        {
            self.fail(&fault, plan.now);
        }
        if draft.is_empty() {
            return Filled::default();
        }
        if !draft.has_own_frames && !draft.payload.ack_eliciting {
            draft.payload.put(Frame::Ping);
        }
        // The room was measured behind the longest header, and ahead of a PING.
        let is_full = draft.room() == 0;
        Filled {
            len: draft.payload.writer.written(),
            ack_eliciting: draft.payload.ack_eliciting,
            lead: draft.lead,
            min_len: if is_full { usize::MAX } else { draft.min_len },
        }
    }

    fn fill_slots<O: Order>(&mut self, draft: &mut Draft<'_, '_, O>) -> Result<(), Fault> {
        let is_suspended = !self.fill_early_slots(draft)?;
        if !(is_suspended && draft.is_empty()) {
            self.offer(Slot::Last, draft)?;
        }
        Ok(())
    }

    /// Returns false if an extension has suspended sending.
    fn fill_early_slots<O: Order>(&mut self, draft: &mut Draft<'_, '_, O>) -> Result<bool, Fault> {
        let plan = draft.plan;
        if !self.offer(Slot::First, draft)? {
            return Ok(false);
        }
        let is_probe = plan.purpose == Purpose::Probe;
        let has_frames = plan.purpose != Purpose::Ack && self.has_frames(plan.kind);
        if is_probe {
            self.begin_probe(draft.payload, plan);
            draft.payload.put(Frame::Ping);
        }
        if plan.purpose != Purpose::Ack && (has_frames || !draft.is_empty()) {
            self.write_ack(draft.payload, plan);
        } else if self.spaces[DATA].received.is_due(plan.now) {
            self.write_lone_ack(draft.payload, plan);
        }
        if !self.offer(Slot::AfterAck, draft)? {
            return Ok(false);
        }
        if has_frames && self.has_control_frames(plan.kind) {
            self.write_control_frames(draft.payload, plan);
        }
        if !self.offer(Slot::BeforeStreams, draft)? {
            return Ok(false);
        }
        if has_frames && self.may_carry_data(draft.payload, plan) {
            let lead = self.write_streams(draft.payload);
            self.place_lead(lead, draft);
        }
        Ok(true)
    }

    /// Gives the lead a length if frames may follow it, or if it is to be shown.
    fn place_lead<O: Order>(&mut self, lead: Option<NextData>, draft: &mut Draft<'_, '_, O>) {
        let Some(lead) = lead else { return };
        let fields = StreamHead::unsized_len(lead.id, lead.piece.offset);
        let room = draft.payload.writer.room();
        let room = room.saturating_sub(fields + LENGTH_FIELD);
        let is_followed = !O::REVERSED && lead.piece.len as usize <= room;
        let is_shown = room > 0 && !self.streams.careful && self.is_watched(STREAM);
        if room > 0 && (is_followed || is_shown) {
            let piece = lead.piece.cut(room);
            self.write_sized(&NextData { piece, ..lead }, draft.payload);
        } else {
            (draft.lead, draft.has_own_frames) = (Some(lead), true);
            draft.reserved = match O::REVERSED {
                true => fields + lead.piece.len as usize,
                false => usize::MAX,
            };
        }
    }

    /// Lets the extensions add frames. Returns false if one has suspended sending.
    fn offer<O: Order>(&mut self, slot: Slot, draft: &mut Draft<'_, '_, O>) -> Result<bool, Fault> {
        self.show_own_frames(draft)?;
        let extensions = self.extensions.as_mut();
        let mut batch =
            extensions.map_or_else(Batch::default, |all| std::mem::take(&mut all.batch));
        // An ACK or a probe passes the congestion window because sending it removes its cause.
        // Without that frame, such packets would never end.
        let may_add = draft.plan.purpose == Purpose::Frames || draft.has_own_frames;
        let mut packet = Packet {
            slot,
            room: if may_add { draft.room() } else { 0 },
            reversed: O::REVERSED,
            congested: draft.plan.purpose == Purpose::Ack,
            empty: draft.is_empty(),
            suspended: false,
            extension: 0,
            batch: &mut batch,
        };
        self.each_extension(draft.plan.now, |index, each, cx| {
            packet.extension = index;
            each.write_frames(cx, &mut packet)
        })?;
        let goes_on = !packet.suspended;
        self.commit(&batch, draft);
        batch.bytes.clear();
        batch.items.clear();
        if let Some(extensions) = &mut self.extensions {
            extensions.batch = batch;
        }
        Ok(goes_on)
    }

    /// Writes frames that are known to be well formed and to fit.
    fn commit<O: Order>(&mut self, batch: &Batch, draft: &mut Draft<'_, '_, O>) {
        let mut rest = Reader::<Forward>::new(&batch.bytes);
        for item in &batch.items {
            let bytes = rest.take(item.len).unwrap_or_default();
            let frame = item.is_built_in.then(|| Reader::<Forward>::new(bytes));
            match frame.and_then(|mut reader| Frame::decode(&mut reader).ok()) {
                Some(frame) => self.commit_built_in(frame, draft),
                None if O::REVERSED => {
                    draft.payload.writer.varint(ENVELOPE);
                    draft.payload.writer.sized(bytes);
                }
                None => _ = draft.payload.writer.bytes(bytes),
            }
            draft.payload.ack_eliciting |= item.ack_eliciting && !item.is_built_in;
            if let Some(token) = item.token {
                draft
                    .payload
                    .track(Record::Extension(item.extension, token));
            }
        }
        draft.seen = draft.payload.writer.written();
    }

    fn commit_built_in<O: Order>(&mut self, frame: Frame<'_>, draft: &mut Draft<'_, '_, O>) {
        match frame {
            Frame::Padding(len) => draft.padding += len,
            // RFC 9000 sections 8.2.1 and 8.2.2.
            Frame::PathChallenge(_) | Frame::PathResponse(_) => draft.min_len = MIN_DATAGRAM,
            _ => {}
        }
        // A frame about a stream that is over must still have a fate.
        let frame = self.streams.honour(frame).unwrap_or(Frame::Ping);
        draft.payload.put(frame);
    }

    /// Shows the extensions what the transport has written since the last slot.
    fn show_own_frames<O: Order>(&mut self, draft: &mut Draft<'_, '_, O>) -> Result<(), Fault> {
        let fresh = draft.payload.writer.since(draft.seen);
        if fresh.is_empty() {
            return Ok(());
        }
        draft.has_own_frames = true;
        let (mut reader, mut buffer) = (Reader::<O>::new(fresh), self.take_forward_buffer());
        let mut tracked = Vec::new();
        while !reader.is_empty() {
            let kind = watched_as(peek_kind(reader)?);
            if !self.is_watched(kind) {
                Frame::decode(&mut reader)?;
                continue;
            }
            let (_, bytes) = Frame::decode_with_forward(&mut reader, &mut buffer)?;
            self.each_extension(draft.plan.now, |index, each, cx| {
                if each.watches(kind) {
                    let token = each.on_sent(cx, bytes)?;
                    tracked.extend(token.map(|token| Record::Extension(index, token)));
                }
                Ok(())
            })?;
        }
        self.keep_forward_buffer(buffer);
        for record in tracked {
            draft.payload.track(record);
        }
        Ok(())
    }
}

#[cfg(feature = "testing")]
impl Connection {
    /// Writes the extensions' frames for one slot as a standard payload, and returns its length.
    /// With `apply_payload`, that times an extension without the cipher.
    #[doc(hidden)]
    pub fn write_slot(&mut self, slot: Slot, out: &mut [u8], now: std::time::Instant) -> usize {
        let plan = Plan::new(PacketType::OneRtt, Purpose::Frames, now);
        let mut records = Default::default();
        let mut payload = Payload::<Forward>::new(out, &mut records);
        let offered = self.offer(slot, &mut Draft::new(&mut payload, &plan));
        offered.map_or(0, |_| payload.writer.written())
    }
}
