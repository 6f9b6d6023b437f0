//! The two steps of loading: registering types, and enabling the routines for them.

use pluginop_common::quic::{FrameRegistration, FrameSendKind, FrameSendOrder, Registration};
use revquic::extension::{Slot, is_built_in_frame, may_send_frame, may_send_parameter};

use super::guest::{Guest, Stop};
use crate::load::routine::{Anchor, Op, Routine};
use crate::run::FrameSlot;

pub(super) fn enable(guest: &mut Guest<'_>) -> Result<i64, Stop> {
    guest.may_change("enabling itself")?;
    guest.host.instances[guest.plugin].is_enabled = true;
    Ok(0)
}

/// A plugin can register only what it defines. That bounds the lists, and keeps two plugins apart.
pub(super) fn register(guest: &mut Guest<'_>, registration: Registration) -> Result<i64, Stop> {
    guest.may_change("a registration")?;
    let (plugin, host) = (guest.plugin, &mut *guest.host);
    let defines = |routine, id| {
        let mut entries = host.table.entries[host.table.find(Op(routine, id))].iter();
        entries.any(|entry| entry.plugin == plugin && entry.anchor == Anchor::Define)
    };
    match registration {
        Registration::TransportParameter(id) if !may_send_parameter(id) => {
            return Err(Stop::refused(format!(
                "transport parameter {id:#x}, the transport's own"
            )));
        }
        Registration::TransportParameter(id) => {
            if defines(Routine::WriteParameter, id) && !host.parameters.contains(&(id, plugin)) {
                host.parameters.push((id, plugin));
            }
        }
        Registration::Frame(frame) => {
            let kind = frame.get_type();
            if !may_send_frame(kind) {
                return Err(Stop::refused(format!(
                    "frame {kind:#x}, which only the transport sends"
                )));
            }
            let is_receiver = !is_built_in_frame(kind) && defines(Routine::Parse, kind);
            if defines(Routine::ShouldSend, kind) || is_receiver {
                let wish = frame_slot(plugin, frame);
                let is_same =
                    |other: &&mut FrameSlot| (other.kind, other.slot) == (kind, wish.slot);
                match host.frame_slots.iter_mut().find(is_same) {
                    Some(earlier) => *earlier = wish,
                    None => host.frame_slots.push(wish),
                }
            }
        }
    }
    Ok(0)
}

fn frame_slot(plugin: usize, frame: FrameRegistration) -> FrameSlot {
    let kind = frame.get_type();
    // The type has no getter for this field.
    let repeating = FrameRegistration::new(
        kind,
        frame.send_order(),
        FrameSendKind::ManyPerPacket,
        frame.ack_eliciting(),
        frame.count_for_in_flight(),
    );
    FrameSlot {
        plugin,
        kind,
        slot: match frame.send_order() {
            FrameSendOrder::First => Slot::First,
            FrameSendOrder::AfterACK => Slot::AfterAck,
            FrameSendOrder::BeforeStream => Slot::BeforeStreams,
            FrameSendOrder::End => Slot::Last,
        },
        repeats: postcard::to_allocvec(&frame) == postcard::to_allocvec(&repeating),
        ack_eliciting: match is_built_in_frame(kind) {
            true => kind != 0,
            false => frame.ack_eliciting(),
        },
    }
}
