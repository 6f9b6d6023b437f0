//! Processing an ACK frame.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::sent::{Class, NO_DATA};
use super::{Fate, Outcomes, Progress, Recovery};
use crate::base::Space;
use crate::base::error::Fault;
use crate::congestion::Acked;
use crate::outgoing::Record;
use crate::wire::frame::Ack;

/// How far spurious losses can raise the two loss thresholds.
const MAX_PACKET_THRESHOLD: u64 = 256;
const MAX_TIME_THRESHOLD_EIGHTHS: u32 = 16;

/// What the newly acknowledged packets add up to.
struct Tally {
    bytes: u64,
    marked: u64,
    oldest: u64,
    newest: Option<(u64, Instant)>,
    newest_large: u64,
}

impl Recovery {
    pub(crate) fn on_ack(
        &mut self,
        space: Space,
        ack: &Ack<'_>,
        progress: Progress,
        now: Instant,
        outcomes: &mut impl Outcomes,
    ) -> Result<(), Fault> {
        let sent = &mut self.spaces[space as usize];
        if !ack.ranges().all(|range| sent.was_sent(&range)) {
            return Err(Fault::violation("ACK of a packet that was never sent"));
        }
        let is_newest = sent.largest_acked < Some(ack.largest);
        sent.largest_acked = sent.largest_acked.max(Some(ack.largest));
        let timed = sent
            .get(ack.largest)
            .filter(|packet| !matches!(packet.class, Class::Done | Class::OldPath));
        let largest_sent_at = timed.map(|packet| packet.sent_at);
        let (awaited, mtu) = (sent.awaited, self.mtu.current());

        let mut tally = Tally {
            bytes: 0,
            marked: 0,
            oldest: u64::MAX,
            newest: None,
            newest_large: 0,
        };
        for range in ack.ranges() {
            self.on_late_ack(space, &range, outcomes);
            self.acknowledge(space, range, &mut tally, outcomes);
        }
        self.in_flight -= tally.bytes;
        self.mtu.on_large_acked(tally.newest_large);
        if self.spaces[space as usize].awaited < awaited {
            self.last_event_at = now;
            // A server that may still be held by its amplification limit must not be hurried.
            if progress.peer_validated_us {
                self.probe_count = 0;
            }
        }

        let rtt_sample = largest_sent_at.filter(|_| tally.bytes > 0).map(|sent_at| {
            let delay = self.ack_delay(space, ack, progress);
            self.rtt
                .update(now.saturating_duration_since(sent_at), delay, now)
        });
        if is_newest
            && self.ecn.on_ack(space, ack.ecn, tally.marked)
            && let Some((_, sent_at)) = tally.newest
        {
            self.controller.on_ecn_mark(now, sent_at);
            self.episode = None;
        }
        self.detect_losses(space, now, outcomes);
        if self.mtu.current() > mtu {
            self.controller.set_datagram_size(self.mtu.current().into());
        }
        if let Some((_, newest_sent_at)) = tally.newest {
            let oldest = self
                .spaces
                .iter()
                .filter_map(|sent| sent.get(sent.numbers().start));
            self.controller.on_ack(&Acked {
                now,
                bytes: tally.bytes,
                newest_sent_at,
                oldest_in_flight: oldest.map(|packet| packet.sent_at).min().unwrap_or(now),
                in_flight: self.in_flight,
                rtt_sample,
                smoothed_rtt: self.rtt.smoothed,
                min_rtt: self.rtt.min,
                app_limited: space != Space::Data || tally.oldest >= self.limited_at,
            });
        }
        Ok(())
    }

    fn ack_delay(&self, space: Space, ack: &Ack<'_>, progress: Progress) -> Duration {
        let micros = ack.delay.saturating_mul(1 << self.peer.ack_delay_exponent);
        match space {
            Space::Initial => Duration::ZERO,
            _ if progress.confirmed => {
                Duration::from_micros(micros.min(1000 * self.peer.max_ack_delay))
            }
            _ => Duration::from_micros(micros),
        }
    }

    fn acknowledge(
        &mut self,
        space: Space,
        range: Range<u64>,
        tally: &mut Tally,
        outcomes: &mut impl Outcomes,
    ) {
        let sent = &mut self.spaces[space as usize];
        // Consecutive packets mostly carry consecutive data, which is reported as one piece.
        let mut run = NO_DATA;
        for number in range.start.max(sent.numbers().start)..range.end {
            let Some(packet) = sent.finish(number) else {
                continue;
            };
            if run.stream != packet.data.stream || !run.piece.join(packet.data.piece) {
                let finished = std::mem::replace(&mut run, packet.data);
                if finished.stream != NO_DATA.stream {
                    outcomes.report(space, Record::Data(finished), Fate::Acked);
                }
            }
            sent.each_record(number, |record| outcomes.report(space, record, Fate::Acked));
            tally.marked += u64::from(packet.ecn_marked);
            if packet.class.is_in_flight() {
                tally.bytes += u64::from(packet.size);
                tally.oldest = tally.oldest.min(number);
                if tally.newest.is_none_or(|(newest, _)| newest < number) {
                    tally.newest = Some((number, packet.sent_at));
                }
                if packet.class == Class::MtuProbe {
                    self.mtu.on_probe_acked(packet.size);
                }
                if self.mtu.is_large(packet.size) {
                    tally.newest_large = tally.newest_large.max(number);
                }
            }
        }
        if run.stream != NO_DATA.stream {
            outcomes.report(space, Record::Data(run), Fate::Acked);
        }
    }

    /// Honours the ACK of packets declared lost, and becomes more patient with reordering.
    fn on_late_ack(&mut self, space: Space, range: &Range<u64>, outcomes: &mut impl Outcomes) {
        let sent = &mut self.spaces[space as usize];
        let [from, to] =
            [range.start, range.end].map(|bound| sent.lost.partition_point(|lost| lost.0 < bound));
        if from == to {
            return;
        }
        self.time_threshold_eighths =
            (self.time_threshold_eighths + 1).min(MAX_TIME_THRESHOLD_EIGHTHS);
        for (number, data) in sent.lost.drain(from..to) {
            outcomes.report(space, Record::Data(data), Fate::Acked);
            self.totals.spurious += 1;
            let distance = sent.largest_acked.unwrap_or(number) - number;
            self.packet_threshold =
                (distance + 1).clamp(self.packet_threshold, MAX_PACKET_THRESHOLD);
            if let Some(episode) = self
                .episode
                .as_mut()
                .filter(|episode| number >= episode.first_number)
            {
                episode.unconfirmed -= 1;
                if episode.unconfirmed == 0 {
                    self.episode = None;
                    self.controller.on_spurious_loss();
                }
            }
        }
    }
}
