//! HyStart++ (RFC 9406): ends the first slow start when the round trip grows, before any loss.

use std::time::{Duration, Instant};

use super::Acked;

const MIN_RTT_THRESH: Duration = Duration::from_millis(4);
const MAX_RTT_THRESH: Duration = Duration::from_millis(16);
const N_RTT_SAMPLE: u64 = 8;
const CSS_GROWTH_DIVISOR: u64 = 4;
const CSS_ROUNDS: u8 = 5;

/// Conservative slow start: the delay has risen, but that may still prove to be jitter.
#[derive(Clone, Copy, Debug)]
struct Conservative {
    baseline: Duration,
    rounds: u8,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct HyStart {
    round_start: Instant,
    last_min_rtt: Duration,
    min_rtt: Duration,
    samples: u64,
    conservative: Option<Conservative>,
}

impl HyStart {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            round_start: now,
            last_min_rtt: Duration::MAX,
            min_rtt: Duration::MAX,
            samples: 0,
            conservative: None,
        }
    }

    /// The bytes by which the window grows, or `None` when slow start is over.
    pub(super) fn on_ack(&mut self, ack: &Acked, datagram_size: u64) -> Option<u64> {
        if ack.newest_sent_at >= self.round_start {
            self.round_start = ack.now;
            self.last_min_rtt = std::mem::replace(&mut self.min_rtt, Duration::MAX);
            self.samples = 0;
            if let Some(phase) = &mut self.conservative {
                phase.rounds += 1;
                if phase.rounds >= CSS_ROUNDS {
                    return None;
                }
            }
        }
        if let Some(rtt) = ack.rtt_sample {
            self.min_rtt = self.min_rtt.min(rtt);
            // The constant assumes an ACK for every second packet. A stretched ACK stands for
            // several, or a round of them would never be judged; one alone still decides nothing.
            self.samples += (ack.bytes / (2 * datagram_size)).clamp(1, N_RTT_SAMPLE / 2);
        }
        if self.samples >= N_RTT_SAMPLE {
            self.judge_round();
        }
        Some(match self.conservative {
            Some(_) => ack.bytes / CSS_GROWTH_DIVISOR,
            None => ack.bytes,
        })
    }

    fn judge_round(&mut self) {
        let threshold = (self.last_min_rtt / 8).clamp(MIN_RTT_THRESH, MAX_RTT_THRESH);
        match self.conservative {
            Some(phase) if self.min_rtt < phase.baseline => self.conservative = None,
            None if self.min_rtt >= self.last_min_rtt.saturating_add(threshold) => {
                self.conservative = Some(Conservative {
                    baseline: self.min_rtt,
                    rounds: 0,
                });
            }
            _ => {}
        }
    }
}
