//! What an extension can read of its connection, in the terms of RFC 9000 and RFC 9002.

use std::time::{Duration, Instant};

use crate::base::Space;
use crate::wire::header::PacketType;

/// An encryption level. The last two share a packet number space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// Initial packets.
    Initial,
    /// Handshake packets.
    Handshake,
    /// 0-RTT packets.
    ZeroRtt,
    /// 1-RTT packets.
    OneRtt,
}

impl Level {
    pub(crate) fn of(kind: PacketType) -> Self {
        match kind {
            PacketType::Initial | PacketType::Retry => Self::Initial,
            PacketType::Handshake => Self::Handshake,
            PacketType::ZeroRtt => Self::ZeroRtt,
            PacketType::OneRtt => Self::OneRtt,
        }
    }

    pub(crate) fn space(self) -> Space {
        match self {
            Self::Initial => Space::Initial,
            Self::Handshake => Space::Handshake,
            Self::ZeroRtt | Self::OneRtt => Space::Data,
        }
    }
}

/// Loss recovery and congestion control, beyond [`Stats`](crate::Stats).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RecoveryState {
    /// The last round trip measured.
    pub latest_rtt: Duration,
    /// The variation of the round trip.
    pub rtt_variation: Duration,
    /// When the path's first round trip was measured.
    pub first_rtt_sample_at: Option<Instant>,
    /// The longest that the peer delays an acknowledgment.
    pub peer_max_ack_delay: Duration,
    /// The peer's `ack_delay_exponent`.
    pub peer_ack_delay_exponent: u64,
    /// Our own.
    pub ack_delay_exponent: u64,
    /// When the loss or probe timer fires.
    pub loss_detection_at: Option<Instant>,
    /// Probe timeouts since the last acknowledgment.
    pub probe_count: u32,
    /// The slow start threshold, if the controller has one.
    pub slow_start_threshold: Option<u64>,
    /// When the last recovery period began, if the controller has those.
    pub recovery_started_at: Option<Instant>,
}

/// One packet number space.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SpaceState {
    /// Whether there are keys to send with.
    pub has_send_keys: bool,
    /// Whether an acknowledgment, a probe or handshake data is due.
    pub should_send: bool,
    /// The number of the next packet.
    pub next_packet_number: u64,
    /// The largest number that the peer has acknowledged.
    pub largest_acked: Option<u64>,
    /// The largest number received.
    pub largest_received: Option<u64>,
    /// Whether packets await our acknowledgment.
    pub has_unacked: bool,
    /// Whether that acknowledgment is due now.
    pub is_ack_due: bool,
    /// When the last packet that the peer must acknowledge was sent.
    pub last_ack_eliciting_at: Option<Instant>,
    /// When the next packet will count as lost.
    pub loss_at: Option<Instant>,
    /// The ECN-CE marks that the peer has reported.
    pub ecn_marks: u64,
}

/// Flow control, and the limits on sending.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct FlowState {
    /// The peer's limit on the bytes of all streams.
    pub send_limit: u64,
    /// How much of it is used.
    pub written: u64,
    /// Our limit on the peer.
    pub receive_limit: u64,
    /// How much of that is used.
    pub received: u64,
    /// The bytes that the amplification limit still allows, while it applies.
    pub amplification_budget: Option<u64>,
}

/// A packet that is neither acknowledged nor lost.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SentState {
    /// When it left.
    pub sent_at: Instant,
    /// Its size.
    pub len: usize,
    /// Whether its acknowledgment is awaited.
    pub ack_eliciting: bool,
    /// Whether it counts towards the congestion window.
    pub in_flight: bool,
}

/// An active connection ID.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct IdState {
    /// Its sequence number.
    pub sequence: u64,
    /// The ID.
    pub id: Vec<u8>,
    /// Its stateless reset token. Whoever has that can end the connection.
    pub reset_token: Option<[u8; 16]>,
}
