//! The ACK frequency extension: fewer acknowledgments once the window is large.

use std::time::Duration;

use super::Connection;
use super::handshake::MIN_ACK_DELAY;
use crate::base::Space;
use crate::base::error::{Fault, TransportCode};
use crate::recovery::received::AckPolicy;
use crate::wire::frame::AckFrequency;

/// We ask for at least this many ACKs per congestion window.
const ACKS_PER_WINDOW: u64 = 16;
/// The most packets that we ask one ACK to cover, about one full batch.
const MAX_REQUESTED: u64 = 32;
/// The most that we let one of ours cover.
const MAX_GRANTED: u64 = 256;

#[derive(Debug, Default)]
pub(super) struct AckFrequencyState {
    /// Our last request, if there was one.
    pub(super) requested: Option<AckFrequency>,
    next_peer_sequence: u64,
}

impl Connection {
    /// Queues a new request if the window has doubled, or shrunk to a quarter, since the last.
    pub(super) fn review_ack_frequency(&mut self) {
        let Some(peer_min) = self
            .peer
            .min_ack_delay
            .filter(|_| self.config.settings().ack_frequency && self.established)
        else {
            return;
        };
        let window_packets = self.recovery.window() / u64::from(self.recovery.mtu.current());
        let wanted = 1
            << (window_packets / ACKS_PER_WINDOW)
                .clamp(2, MAX_REQUESTED)
                .ilog2();
        let old = self.ack_frequency.requested;
        let current = old.map_or(2, |old| old.threshold + 1);
        if wanted > current || wanted * 4 <= current {
            // Never above the peer's own maximum, which the probe timeout keeps allowing for.
            let delay = (self.recovery.rtt.smoothed.as_micros() as u64 / 4)
                .min(self.peer.limits.max_ack_delay * 1000);
            self.ack_frequency.requested = Some(AckFrequency {
                sequence: old.map_or(0, |old| old.sequence + 1),
                threshold: wanted - 1,
                max_delay_micros: delay.max(peer_min),
                reordering: self.recovery.packet_threshold(),
            });
            self.pending.ack_frequency = true;
        }
    }

    pub(super) fn check_ack_frequency_offered(&self) -> Result<(), Fault> {
        match self.config.settings().ack_frequency {
            true => Ok(()),
            false => Err(Fault::new(
                TransportCode::FRAME_ENCODING_ERROR,
                "the ACK frequency extension was not offered",
            )),
        }
    }

    pub(super) fn on_ack_frequency(&mut self, request: AckFrequency) -> Result<(), Fault> {
        self.check_ack_frequency_offered()?;
        if !(MIN_ACK_DELAY..1000 << 14).contains(&request.max_delay_micros) {
            return Err(Fault::violation("requested ACK delay out of range"));
        }
        if request.sequence >= self.ack_frequency.next_peer_sequence {
            self.ack_frequency.next_peer_sequence = request.sequence + 1;
            self.spaces[Space::Data as usize].received.policy = AckPolicy {
                threshold: request.threshold.min(MAX_GRANTED),
                max_delay: Duration::from_micros(request.max_delay_micros),
                reordering: request.reordering,
            };
        }
        Ok(())
    }
}
