//! Recovery as an extension sees and changes it.

use std::time::{Duration, Instant};

use super::received::ACK_DELAY_EXPONENT;
use super::sent::{Class, SentPackets};
use super::{Progress, Recovery};
use crate::snapshot::{RecoveryState, SentState};

impl Recovery {
    pub(crate) fn state(&self, progress: Progress) -> RecoveryState {
        RecoveryState {
            latest_rtt: self.rtt.latest,
            rtt_variation: self.rtt.variance,
            first_rtt_sample_at: self.rtt.first_sample_at,
            peer_max_ack_delay: Duration::from_millis(self.peer.max_ack_delay),
            peer_ack_delay_exponent: self.peer.ack_delay_exponent,
            ack_delay_exponent: ACK_DELAY_EXPONENT.into(),
            loss_detection_at: self.detection_at(progress),
            probe_count: self.probe_count,
            slow_start_threshold: self.controller.slow_start_threshold(),
            recovery_started_at: self.controller.recovery_started_at(),
        }
    }

    pub(crate) fn set_window(&mut self, bytes: u64) -> bool {
        self.controller.set_window(bytes, self.rtt.smoothed)
    }

    pub(crate) fn set_slow_start_threshold(&mut self, bytes: u64) -> bool {
        self.controller.set_slow_start_threshold(bytes)
    }

    /// Like [`Self::allowance`], for when only an extension may have something to send.
    pub(crate) fn spare_allowance(&mut self, size: usize, now: Instant) -> usize {
        let limited_at = self.limited_at;
        let packets = self.allowance(size, now);
        self.limited_at = limited_at;
        packets
    }
}

impl SentPackets {
    pub(crate) fn state(&self, number: u64) -> Option<SentState> {
        let packet = self.get(number)?;
        (packet.class != Class::Done).then_some(SentState {
            sent_at: packet.sent_at,
            len: packet.size.into(),
            ack_eliciting: packet.class.awaits_ack(),
            in_flight: packet.class.is_in_flight(),
        })
    }
}
