//! The routines that receive a frame, and the one that describes it.

use pluginop_common::quic::{Frame, Header, HeaderExt, KPacketNumberSpace, PacketType, RcvInfo};
use revquic::TransportCode;
use revquic::extension::{Error, IncomingFrame, Level, Taken, is_built_in_frame};

use super::call::{Call, Cx};
use crate::Permission;
use crate::abi::frames;
use crate::error::printable;
use crate::load::routine::{Anchor, Op, Routine};
use crate::permission::Permissions;

const MAX_DESCRIPTION_BYTES: usize = 1024;

/// `None` leaves the frame to the transport.
pub(super) fn take(cx: &mut Cx<'_>, incoming: &IncomingFrame<'_>) -> Result<Option<Taken>, Error> {
    let kind = incoming.kind;
    let Some((frame, len)) = parse(cx, incoming)? else {
        return Ok(None);
    };
    log(cx, kind, &frame, "received")?;
    let call = process(cx, incoming, frame);
    call.hooks(cx, Anchor::Before)?;
    let Some(code) = call.define(cx)? else {
        return Ok(None);
    };
    call.require_success(cx, Some(code), TransportCode::PROTOCOL_VIOLATION)?;
    call.hooks(cx, Anchor::After)?;
    let wish = cx.data().frame_slots.iter().find(|wish| wish.kind == kind);
    let ack_eliciting = wish.is_none_or(|wish| wish.ack_eliciting);
    Ok(Some(Taken::new(len).ack_eliciting(ack_eliciting)))
}

/// Runs the hooks for a frame that the transport has applied.
pub(super) fn after_transport(cx: &mut Cx<'_>, incoming: &IncomingFrame<'_>) -> Result<(), Error> {
    match frames::decode(incoming.kind, incoming.body, &mut cx.data_mut().buffers) {
        Some(frame) => process(cx, incoming, frame).hooks(cx, Anchor::After),
        None => Ok(()),
    }
}

/// The frame, and the length of its body.
fn parse(cx: &mut Cx<'_>, incoming: &IncomingFrame<'_>) -> Result<Option<(Frame, usize)>, Error> {
    let IncomingFrame { kind, body, .. } = *incoming;
    let (needs, is_built_in) = (frames::needs(kind), is_built_in_frame(kind));
    // Until a new frame is parsed, its bytes run on into the other frames of the packet. Its parser
    // must be trusted to stop in time, but a hook need not be.
    let early_needs = match is_built_in {
        true => needs,
        false => Permissions::KEYS.with(Permission::Data),
    };
    let bytes = cx.data_mut().buffers.readable(body, early_needs);
    let packet_type = match incoming.level {
        Level::Initial => PacketType::Initial,
        Level::Handshake => PacketType::Handshake,
        Level::ZeroRtt => PacketType::ZeroRTT,
        Level::OneRtt => PacketType::Short,
    };
    let inputs = [bytes.into(), packet_type.into()];
    let call = Call::new(cx, Op(Routine::Parse, kind), &inputs);
    if !is_built_in && call.definer(cx).is_none() {
        return Ok(None);
    }
    call.hooks(cx, Anchor::Before)?;
    cx.data_mut().buffers.set_needs(bytes, needs);
    let parsed = match call.define(cx)? {
        None => frames::decode(kind, body, &mut cx.data_mut().buffers).zip(Some(body.len())),
        code => {
            call.require_success(cx, code, TransportCode::FRAME_ENCODING_ERROR)?;
            let frame = call.output(cx, "a frame")?;
            Some((frame, cx.data_mut().buffers.cut_at_cursor(bytes)))
        }
    };
    call.hooks(cx, Anchor::After)?;
    Ok(parsed)
}

fn process(cx: &mut Cx<'_>, incoming: &IncomingFrame<'_>, frame: Frame) -> Call {
    let host = cx.data_mut();
    let (first, is_short) = (incoming.first_byte, incoming.level == Level::OneRtt);
    let version = (!is_short).then(|| host.connection.with(|cx| cx.connection().version()));
    let header = Header {
        first,
        version: version.flatten().map(|version| version.number()),
        destination_cid: (host.buffers).readable(incoming.destination_id, Permissions::NONE),
        source_cid: None,
        supported_versions: None,
        ext: Some(HeaderExt {
            packet_number: Some(incoming.packet_number),
            packet_number_len: Some((first & 3) + 1),
            token: None,
            key_phase: is_short.then_some(first & 4 != 0),
        }),
    };
    let path = RcvInfo {
        from: incoming.path.remote,
        to: incoming.path.local,
    };
    let space = match incoming.level {
        Level::Initial => KPacketNumberSpace::Initial,
        Level::Handshake => KPacketNumberSpace::Handshake,
        Level::ZeroRtt | Level::OneRtt => KPacketNumberSpace::ApplicationData,
    };
    let now = host.clock.unix_now();
    let inputs = [
        frame.into(),
        header.into(),
        path.into(),
        space.into(),
        now.into(),
    ];
    Call::new(cx, Op(Routine::Process, incoming.kind), &inputs)
}

#[inline]
pub(super) fn log(cx: &mut Cx<'_>, kind: u64, frame: &Frame, verb: &str) -> Result<(), Error> {
    let (host, op) = (cx.data_mut(), Op(Routine::Log, kind));
    let mut entries = host.table.entries[host.table.find(op)].iter();
    if !entries.any(|entry| host.plugin(entry.plugin).options.log_frames) {
        return Ok(());
    }
    let text = host.buffers.writable(MAX_DESCRIPTION_BYTES);
    let call = Call::new(cx, op, &[(*frame).into(), text.into()]);
    if let (Some(0), Some(plugin)) = (call.run(cx)?, call.definer(cx)) {
        let host = cx.data_mut();
        if host.plugin(plugin).options.log_frames && host.may_print(plugin) {
            let text = printable(host.buffers.written(text));
            host.print(plugin, &format!("{verb} {text}"));
        }
    }
    Ok(())
}
