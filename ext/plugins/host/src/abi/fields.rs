//! The 43 fields of Core QUIC.

use std::time::{Duration, Instant};

use pluginop_common::quic::{self, *};
use revquic::CloseReason;
use revquic::extension::{Context, Level};
use serde::Serialize;
use unix_time::Instant as UnixInstant;

use super::buffers::give;
use super::guest::{Guest, Stop};
use crate::{Permission, Value};

fn with<T>(guest: &mut Guest<'_>, visit: impl FnOnce(&mut Context<'_>) -> T) -> Result<T, Stop> {
    guest.host.connection.with(visit).ok_or(Stop::Absent)
}

fn level(space: KPacketNumberSpace) -> Level {
    match space {
        KPacketNumberSpace::Initial => Level::Initial,
        KPacketNumberSpace::Handshake => Level::Handshake,
        KPacketNumberSpace::ApplicationData => Level::OneRtt,
    }
}

pub(super) fn connection(guest: &mut Guest<'_>, field: ConnectionField) -> Result<Value, Stop> {
    match field {
        ConnectionField::InternalID => Ok(guest.host.serial.into()),
        ConnectionField::ConnectionID(direction, part) => connection_ids(guest, direction, part),
        ConnectionField::Address(end, part) => addresses(guest, end, part),
        ConnectionField::Token => {
            guest.require(Permission::Keys, "the field Token")?;
            let token = with(guest, |cx| cx.token().map(<[u8]>::to_vec))?;
            give(guest, &token.ok_or(Stop::Absent)?).map(Value::from)
        }
        _ => {
            if matches!(field, ConnectionField::HasBlockedStreams) {
                guest.memory.spent += 10 * with(guest, |cx| cx.connection().stream_count())? as u64;
            }
            with(guest, |cx| scalar(cx, field))?.ok_or(Stop::Absent)
        }
    }
}

fn scalar(cx: &mut Context<'_>, field: ConnectionField) -> Option<Value> {
    let conn = cx.connection();
    Some(match field {
        ConnectionField::IsServer => conn.is_server().into(),
        ConnectionField::Version => conn.version().number().into(),
        ConnectionField::MaxTxData => cx.flow().send_limit.into(),
        ConnectionField::PacketNumberSpace(space, field) => {
            let space = cx.space(level(space));
            match field {
                PacketNumberSpaceField::ReceivedPacketNeedAck => space.has_unacked.into(),
                PacketNumberSpaceField::AckEllicited => space.is_ack_due.into(),
                PacketNumberSpaceField::NextPacketNumber => space.next_packet_number.into(),
                PacketNumberSpaceField::HasSendKeys => space.has_send_keys.into(),
                PacketNumberSpaceField::ShouldSend => space.should_send.into(),
                PacketNumberSpaceField::LargestRxPacketNumber => space.largest_received?.into(),
            }
        }
        ConnectionField::TransportParameter(end, TransportParameterField::AckDelayExponent) => {
            match end {
                Host::Local => cx.recovery().ack_delay_exponent.into(),
                Host::Remote => cx.recovery().peer_ack_delay_exponent.into(),
            }
        }
        ConnectionField::ConnectionError => match conn.close_reason()? {
            CloseReason::Application { code, .. } => code.get().into(),
            CloseReason::Transport { code, .. } => code.0.into(),
            _ => return None,
        },
        // BoringSSL's numbers.
        ConnectionField::HandshakeWriteLevel => Value::I32(match conn.is_established() {
            true => 3,
            false if cx.space(Level::Handshake).has_send_keys => 2,
            false => conn.is_in_early_data().into(),
        }),
        ConnectionField::IsEstablished => conn.is_established().into(),
        ConnectionField::IsInEarlyData => conn.is_in_early_data().into(),
        ConnectionField::IsBlocked => (cx.flow().written >= cx.flow().send_limit).into(),
        ConnectionField::HasFlushableStreams => cx.has_sendable_streams().into(),
        ConnectionField::HasBlockedStreams => cx.has_blocked_streams().into(),
        ConnectionField::MaxSendUdpPayloadLength => u64::from(conn.stats().mtu).into(),
        ConnectionField::MaxSendBytes => cx.flow().amplification_budget.unwrap_or(u64::MAX).into(),
        ConnectionField::RxData => cx.flow().received.into(),
        ConnectionField::InternalID
        | ConnectionField::ConnectionID(..)
        | ConnectionField::Address(..)
        | ConnectionField::Token => return None,
    })
}

/// A value cannot hold a list, so `All` gives bytes that hold one.
fn list<T: Serialize>(
    guest: &mut Guest<'_>,
    items: &[(u64, T)],
    part: IDList,
    element: impl FnOnce(&mut Guest<'_>, &T) -> Result<Value, Stop>,
) -> Result<Value, Stop> {
    guest.memory.spent += 2_000 * items.len() as u64;
    let ids = items.iter().map(|item| item.0);
    match part {
        IDList::Length => Ok((items.len() as u64).into()),
        IDList::MinID => ids.min().map(Value::from).ok_or(Stop::Absent),
        IDList::MaxID => ids.max().map(Value::from).ok_or(Stop::Absent),
        IDList::Elem(id) => {
            let item = items.iter().find(|item| item.0 == id);
            element(guest, &item.ok_or(Stop::Absent)?.1)
        }
        IDList::All => {
            let all: Vec<_> = items.iter().map(|item| &item.1).collect();
            let bytes = postcard::to_allocvec(&all).map_err(|_| Stop::Failed)?;
            give(guest, &bytes).map(Value::from)
        }
    }
}

fn connection_ids(
    guest: &mut Guest<'_>,
    direction: Direction,
    part: IDList,
) -> Result<Value, Stop> {
    let has_keys = guest.permissions().has(Permission::Keys);
    let ids = with(guest, |cx| match direction {
        Direction::Source => cx.local_ids(),
        Direction::Destination => cx.remote_ids(),
    })?;
    let items = ids.into_iter().map(|id| {
        let shown = quic::ConnectionId {
            sequence_number: id.sequence,
            connection_id: id.id,
            stateless_reset_token: id.reset_token.filter(|_| has_keys).map(Vec::from),
        };
        (id.sequence, shown)
    });
    list(guest, &items.collect::<Vec<_>>(), part, |guest, id| {
        give(guest, &id.connection_id).map(Value::from)
    })
}

fn addresses(guest: &mut Guest<'_>, end: Host, part: IDList) -> Result<Value, Stop> {
    let local = matches!(end, Host::Local);
    let paths = with(guest, |cx| cx.connection().path_stats())?;
    let items = paths.iter().map(|path| Address {
        addr: if local {
            path.addrs.local
        } else {
            path.addrs.remote
        },
        local,
        verified: path.validated,
    });
    let items: Vec<_> = (0..).zip(items).collect();
    list(guest, &items, part, |_, address| Ok(address.addr.into()))
}

/// Recovery fields travel bare, and not as a [`Value`].
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Bare {
    Duration(Duration),
    Time(Option<UnixInstant>),
    Count(u64),
    Number(Option<u64>),
    Packet(Option<Box<SentPacket>>),
}

pub(super) fn recovery(guest: &mut Guest<'_>, field: RecoveryField) -> Result<Bare, Stop> {
    let (stats, state) = with(guest, |cx| (cx.connection().stats(), cx.recovery()))?;
    // A plugin's `usize` has 32 bits.
    let size = |count: u64| Bare::Count(count.min(u32::MAX.into()));
    let mut space = |space| with(guest, |cx| cx.space(level(space)));
    let at: Option<Instant> = match field {
        RecoveryField::LatestRtt => return Ok(Bare::Duration(state.latest_rtt)),
        RecoveryField::SmoothedRtt => return Ok(Bare::Duration(stats.rtt)),
        RecoveryField::Rttvar => return Ok(Bare::Duration(state.rtt_variation)),
        RecoveryField::MinRtt => return Ok(Bare::Duration(stats.min_rtt)),
        RecoveryField::MaxAckDelay => return Ok(Bare::Duration(state.peer_max_ack_delay)),
        RecoveryField::PtoCount(_) => return Ok(size(state.probe_count.into())),
        RecoveryField::MaxDatagramSize => return Ok(size(stats.mtu.into())),
        RecoveryField::BytesInFlight => return Ok(size(stats.in_flight)),
        RecoveryField::CongestionWindow => return Ok(size(stats.cwnd)),
        RecoveryField::Ssthresh => return Ok(size(state.slow_start_threshold.unwrap_or(u64::MAX))),
        RecoveryField::EcnCeCounters(of) => return Ok(Bare::Count(space(of)?.ecn_marks)),
        RecoveryField::LargestAckedPacket(of) => return Ok(Bare::Number(space(of)?.largest_acked)),
        RecoveryField::SentPackets(of, number) => return sent_packet(guest, level(of), number),
        RecoveryField::FirstRttSample => state.first_rtt_sample_at,
        RecoveryField::LossDetectionTimer => state.loss_detection_at,
        RecoveryField::CongestionRecoveryStartTime => state.recovery_started_at,
        RecoveryField::TimeOfLastAckElicitingPacket(of) => space(of)?.last_ack_eliciting_at,
        RecoveryField::LossTime(of) => space(of)?.loss_at,
    };
    Ok(Bare::Time(at.map(|at| guest.host.clock.unix(at))))
}

/// The transport keeps no headers, so this one has the packet's form and number, on today's path.
fn sent_packet(guest: &mut Guest<'_>, level: Level, number: u64) -> Result<Bare, Stop> {
    let (sent, path, version) = with(guest, |cx| {
        let conn = cx.connection();
        (cx.sent_packet(level, number), conn.path(), conn.version())
    })?;
    let Some(sent) = sent else {
        return Ok(Bare::Packet(None));
    };
    let is_long = level != Level::OneRtt;
    Ok(Bare::Packet(Some(Box::new(SentPacket {
        header: Header {
            first: if is_long { 0xc0 } else { 0x40 },
            version: is_long.then(|| version.number()),
            destination_cid: pluginop_common::Bytes {
                tag: u64::MAX,
                max_read_len: 0,
                max_write_len: 0,
            },
            source_cid: None,
            supported_versions: None,
            ext: None,
        },
        source_address: path.local,
        destination_address: path.remote,
        packet_number: number,
        packet_number_len: 0,
        ack_elliciting: sent.ack_eliciting,
        in_flight: sent.in_flight,
        sent_bytes: sent.len,
        time_sent: guest.host.clock.unix(sent.sent_at),
    }))))
}

fn count(value: Value) -> Result<u64, Stop> {
    match value {
        Value::U64(count) | Value::Usize(count) => Ok(count),
        Value::U32(count) => Ok(count.into()),
        _ => Err(Stop::refused("setting a count to something else")),
    }
}

pub(super) fn set_connection(
    guest: &mut Guest<'_>,
    field: ConnectionField,
    value: Value,
) -> Result<i64, Stop> {
    guest.may_change("setting a field")?;
    match field {
        ConnectionField::MaxTxData => {
            let limit = count(value)?;
            with(guest, |cx| cx.set_send_limit(limit))?;
        }
        ConnectionField::PacketNumberSpace(
            KPacketNumberSpace::ApplicationData,
            PacketNumberSpaceField::AckEllicited,
        ) if value == Value::Bool(true) => with(guest, |cx| cx.acknowledge_now())?,
        _ => {
            return Err(Stop::refused(format!(
                "setting {field:?}, which is read-only"
            )));
        }
    }
    Ok(0)
}

pub(super) fn set_recovery(
    guest: &mut Guest<'_>,
    field: RecoveryField,
    value: Value,
) -> Result<i64, Stop> {
    guest.may_change("setting a field")?;
    let is_set = match field {
        RecoveryField::CongestionWindow => {
            let (wanted, ceiling) = (
                count(value)?,
                guest.host.plugin(guest.plugin).options.max_window,
            );
            with(guest, |cx| {
                let ceiling = ceiling.max(cx.connection().stats().cwnd);
                cx.set_congestion_window(wanted.min(ceiling))
            })?
        }
        RecoveryField::Ssthresh => {
            let threshold = count(value)?;
            with(guest, |cx| cx.set_slow_start_threshold(threshold))?
        }
        _ => {
            return Err(Stop::refused(format!(
                "setting {field:?}, which is read-only"
            )));
        }
    };
    match is_set {
        true => Ok(0),
        false => Err(Stop::refused(format!(
            "setting {field:?}, which this controller lacks"
        ))),
    }
}
