//! The routines that send a frame, in the order of the paper's algorithm 1.

use octets::Octets;
use pluginop_common::quic::{Frame, KPacketNumberSpace, PacketType};
use revquic::extension::{Error, OutgoingFrame, Packet, Slot};

use super::FrameSlot;
use super::call::{Call, Cx};
use super::receive::log;
use super::tracked::Sent;
use crate::Value;
use crate::abi::frames;
use crate::load::routine::{Op, Routine};

/// What `prepare_frame` returns to hold the rest of the packet back.
const SUSPEND: i64 = -1000;
const MAX_REPEATS: usize = 32;
const PADDING: u64 = 0;
const SPACE: KPacketNumberSpace = KPacketNumberSpace::ApplicationData;

pub(super) fn fill(cx: &mut Cx<'_>, packet: &mut Packet<'_>) -> Result<(), Error> {
    for index in 0..cx.data().frame_slots.len() {
        let wish = cx.data().frame_slots[index];
        // A plugin would take padding as a sign that a packet is leaving.
        let pads_nothing = wish.kind == PADDING && wish.slot == Slot::Last && packet.is_empty();
        if wish.slot != packet.slot() || !cx.data().is_enabled(wish.plugin) || pads_nothing {
            continue;
        }
        for _ in 0..if wish.repeats { MAX_REPEATS } else { 1 } {
            cx.data_mut().forget_values();
            if !send_one(cx, wish, packet)? {
                break;
            }
        }
    }
    Ok(())
}

fn should_send(cx: &mut Cx<'_>, kind: u64, room: usize) -> Call {
    let inputs = [
        PacketType::Short.into(),
        SPACE.into(),
        false.into(),
        room.into(),
        cx.data().clock.unix_now().into(),
    ];
    Call::new(cx, Op(Routine::ShouldSend, kind), &inputs)
}

fn prepare(cx: &mut Cx<'_>, kind: u64, room: usize) -> Call {
    Call::new(cx, Op(Routine::Prepare, kind), &[SPACE.into(), room.into()])
}

/// Returns whether a frame went into the packet.
fn send_one(cx: &mut Cx<'_>, wish: FrameSlot, packet: &mut Packet<'_>) -> Result<bool, Error> {
    let kind = wish.kind;
    let room = match packet.is_congested() && wish.ack_eliciting {
        true => 0,
        false => packet.room_for(kind),
    };
    let call = should_send(cx, kind, room);
    if call.run(cx)? != Some(0) || !call.output::<bool>(cx, "a bool")? {
        return Ok(false);
    }

    let prepare = prepare(cx, kind, room);
    let frame: Frame = match prepare.run(cx)? {
        Some(0) => prepare.output(cx, "a frame")?,
        code => {
            if code == Some(SUSPEND) {
                packet.suspend();
            }
            return Ok(false);
        }
    };

    let call = Call::new(cx, Op(Routine::WireLen, kind), &[frame.into()]);
    let len = match call.run(cx)? {
        Some(0) => call.output(cx, "a length")?,
        Some(_) => return Ok(false),
        None => room,
    };
    if len > room || len == 0 {
        return Ok(false);
    }

    let bytes = cx.data_mut().buffers.writable(len);
    let write = Call::new(cx, Op(Routine::Write, kind), &[frame.into(), bytes.into()]);
    let author = match write.run(cx)? {
        Some(0) => &write,
        Some(_) => return Ok(false),
        None => match frames::encode(&frame, len) {
            Some(encoded) if cx.data_mut().buffers.fill(bytes, &encoded) => &prepare,
            Some(_) => return Ok(false),
            None => return Err(prepare.fault(cx, "its frame needs a write_frame routine")),
        },
    };

    let host = cx.data();
    let written = host.buffers.written(bytes);
    if written.is_empty() {
        return Ok(false);
    }
    if Octets::with_slice(written).get_varint() != Ok(kind) {
        return Err(author.fault(cx, "its frame is of another type"));
    }
    let is_tracked = !host.table.find(Op(Routine::Notify, kind)).is_empty();
    let mut outgoing = OutgoingFrame::new(written).ack_eliciting(wish.ack_eliciting);
    if is_tracked {
        outgoing = outgoing.token(host.tracked.next_token());
    }
    if !(packet.put(outgoing)).map_err(|error| author.fault(cx, error))? {
        return Ok(false);
    }
    if is_tracked {
        track(cx, kind, frame, true);
    }
    Call::new(cx, Op(Routine::Reserved, kind), &[frame.into()]).run(cx)?;
    log(cx, kind, &frame, "sent")?;
    Ok(true)
}

fn track(cx: &mut Cx<'_>, kind: u64, frame: Frame, by_plugin: bool) -> u64 {
    cx.data_mut().tracked.push(Sent {
        kind,
        frame,
        by_plugin,
    })
}

/// Runs the hooks for a frame that the transport has written, and returns a token for its fate.
pub(super) fn after_transport(cx: &mut Cx<'_>, bytes: &[u8]) -> Result<Option<u64>, Error> {
    let mut reader = Octets::with_slice(bytes);
    let Ok(kind) = reader.get_varint() else {
        return Ok(None);
    };
    let buffers = &mut cx.data_mut().buffers;
    let Some(frame) = frames::decode(kind, &bytes[reader.off()..], buffers) else {
        return Ok(None);
    };
    let written = Value::from(buffers.readable(bytes, frames::needs(kind)));
    should_send(cx, kind, bytes.len()).observe(cx)?;
    prepare(cx, kind, bytes.len()).observe(cx)?;
    Call::new(cx, Op(Routine::WireLen, kind), &[frame.into()]).observe(cx)?;
    Call::new(cx, Op(Routine::Write, kind), &[frame.into(), written]).observe(cx)?;
    Call::new(cx, Op(Routine::Reserved, kind), &[frame.into()]).observe(cx)?;
    log(cx, kind, &frame, "sent")?;
    let is_tracked = !cx.data().table.find(Op(Routine::Notify, kind)).is_empty();
    Ok(is_tracked.then(|| track(cx, kind, frame, false)))
}

pub(super) fn notify(cx: &mut Cx<'_>, token: u64, lost: bool) -> Result<(), Error> {
    let Some(sent) = cx.data_mut().tracked.take(token) else {
        return Ok(());
    };
    let inputs = [sent.frame.into(), lost.into()];
    let call = Call::new(cx, Op(Routine::Notify, sent.kind), &inputs);
    match sent.by_plugin {
        true => call.run(cx).map(drop),
        false => call.observe(cx),
    }
}
