//! Flow control as an extension sees and changes it.

use super::Streams;
use crate::base::MAX_VARINT;
use crate::snapshot::FlowState;
use crate::wire::frame::Frame;

impl Streams {
    pub(crate) fn flow(&self, amplification_budget: Option<u64>) -> FlowState {
        FlowState {
            send_limit: self.send_limit,
            written: self.written,
            receive_limit: self.credit.limit,
            received: self.credit.used,
            amplification_budget,
        }
    }

    pub(crate) fn set_send_limit(&mut self, limit: u64) {
        self.send_limit = limit.clamp(self.written, MAX_VARINT);
    }

    pub(crate) fn has_blocked(&self) -> bool {
        let mut senders = (self.table.slots.iter()).filter_map(|(_, stream)| stream.send.as_ref());
        senders.any(|send| send.reset.is_none() && send.buffer.written() == send.limit)
    }

    /// Takes on the promise in a frame from an extension, and returns the frame with as much of it
    /// as the windows' ceilings and the budget can keep.
    pub(crate) fn honour<'a>(&mut self, frame: Frame<'a>) -> Option<Frame<'a>> {
        Some(match frame {
            Frame::MaxData(limit) => {
                let wanted = limit.saturating_sub(self.consumed);
                self.widen_connection(wanted.min(self.settings.connection_window.max), false);
                Frame::MaxData(self.credit.grant(limit, self.consumed))
            }
            Frame::MaxStreamData { id, limit } => {
                let ceiling = self.settings.stream_window.max.min(self.credit.window);
                let recv = self.table.find(id)?.1.recv.as_mut();
                let recv = recv.filter(|recv| recv.takes_credit())?;
                let (read, credit) = (recv.buffer.read(), &mut recv.credit);
                credit.window = limit.saturating_sub(read).min(ceiling).max(credit.window);
                let limit = credit.grant(limit, read);
                Frame::MaxStreamData { id, limit }
            }
            Frame::MaxStreams { kind, limit } => {
                let limit = limit.min(self.stream_limit_due(kind));
                let count = &mut self.theirs[kind as usize];
                count.limit = count.limit.max(limit);
                Frame::MaxStreams { kind, limit }
            }
            other => other,
        })
    }
}
