//! Applying frames on a connection that has extensions.

use super::Arrival;
use super::dispatch::Contents;
use crate::base::error::{Fault, TransportCode};
use crate::connection::Connection;
use crate::extension::{IncomingFrame, Level, Taken};
use crate::wire::frame::{ENVELOPE, Frame, is_known, peek_kind, unknown_frame, watched_as};
use crate::wire::header::PacketType;
use crate::wire::order::{Forward, Order, Reader, varint_len};

fn incoming<'a>(
    frame: &'a [u8],
    contents: &Contents<'a>,
    arrival: &Arrival<'_>,
) -> Result<IncomingFrame<'a>, Fault> {
    let kind = peek_kind(Reader::<Forward>::new(frame))?;
    Ok(IncomingFrame {
        kind,
        body: &frame[varint_len(kind)..],
        level: Level::of(contents.kind),
        first_byte: contents.first_byte,
        packet_number: contents.number,
        destination_id: contents.dcid,
        path: arrival.info.path,
    })
}

fn wrong_length(kind: u64) -> Fault {
    Fault::new(
        TransportCode::FRAME_ENCODING_ERROR,
        format!("frame {kind:#x} is not as long as its extension found it"),
    )
}

impl Connection {
    #[inline(never)]
    pub(super) fn apply_extended<O: Order>(
        &mut self,
        payload: &[u8],
        contents: &mut Contents<'_>,
        arrival: &mut Arrival<'_>,
    ) -> Result<(), Fault> {
        let mut reader = Reader::<O>::new(payload);
        while !reader.is_empty() && self.is_open() {
            let kind = peek_kind(reader)?;
            if !is_known(kind) {
                self.apply_unknown(kind, &mut reader, contents, arrival)?;
            } else if self.is_watched(kind) {
                self.apply_watched(&mut reader, contents, arrival)?;
            } else {
                self.apply_next(&mut reader, contents, arrival)?;
            }
        }
        Ok(())
    }

    fn apply_unknown<O: Order>(
        &mut self,
        kind: u64,
        reader: &mut Reader<'_, O>,
        contents: &mut Contents<'_>,
        arrival: &mut Arrival<'_>,
    ) -> Result<(), Fault> {
        let bytes = match (O::REVERSED, kind) {
            (false, _) => Some(reader.rest()),
            (true, ENVELOPE) => reader.varint().and_then(|_| reader.sized()),
            (true, _) => None,
        };
        let bytes = bytes.filter(|_| contents.kind == PacketType::OneRtt);
        let frame = incoming(bytes.ok_or_else(|| unknown_frame(kind))?, contents, arrival)?;
        if is_known(frame.kind) {
            return Err(unknown_frame(kind));
        }
        let taken = self.offer_frame(&frame, arrival)?;
        let taken = taken.ok_or_else(|| unknown_frame(frame.kind))?;
        if taken.len > frame.body.len() || (O::REVERSED && taken.len < frame.body.len()) {
            return Err(wrong_length(frame.kind));
        }
        contents.ack_eliciting |= taken.ack_eliciting;
        contents.non_probing = true;
        if !O::REVERSED {
            reader.take(varint_len(kind) + taken.len);
        }
        Ok(())
    }

    fn apply_watched<O: Order>(
        &mut self,
        reader: &mut Reader<'_, O>,
        contents: &mut Contents<'_>,
        arrival: &mut Arrival<'_>,
    ) -> Result<(), Fault> {
        let mut buffer = self.take_forward_buffer();
        let (frame, bytes) = Frame::decode_with_forward(reader, &mut buffer)?;
        contents.admit(&frame)?;
        let shown = incoming(bytes, contents, arrival)?;
        match self.offer_frame(&shown, arrival)? {
            Some(taken) if taken.len != shown.body.len() => return Err(wrong_length(shown.kind)),
            Some(_) => {}
            None => {
                self.apply_frame(frame, contents, arrival)?;
                self.each_extension(arrival.now, |_, each, cx| {
                    match each.watches(watched_as(shown.kind)) {
                        true => each.on_applied(cx, &shown),
                        false => Ok(()),
                    }
                })?;
            }
        }
        self.keep_forward_buffer(buffer);
        Ok(())
    }

    fn offer_frame(
        &mut self,
        frame: &IncomingFrame<'_>,
        arrival: &Arrival<'_>,
    ) -> Result<Option<Taken>, Fault> {
        let mut taken = None;
        self.each_extension(arrival.now, |_, each, cx| {
            if taken.is_none() && (!is_known(frame.kind) || each.watches(watched_as(frame.kind))) {
                taken = each.on_frame(cx, frame)?;
            }
            Ok(())
        })?;
        Ok(taken)
    }
}

#[cfg(feature = "testing")]
impl Connection {
    /// Applies a standard payload as if a 1-RTT packet had brought it. Returns whether it was valid.
    #[doc(hidden)]
    pub fn apply_payload(
        &mut self,
        payload: &[u8],
        bufs: &mut crate::AppRecvBufMap,
        now: std::time::Instant,
    ) -> bool {
        let mut arrival = Arrival {
            info: crate::RecvInfo::new(self.path()),
            now,
            on_active_path: true,
            bufs,
            saved: &mut Default::default(),
            streak: None,
        };
        let mut contents = Contents::new(PacketType::OneRtt, 0x40, &[], 0);
        (self.apply_frames::<Forward>(payload, &mut contents, &mut arrival)).is_ok()
    }
}
