//! Prints what the host shows it, for the tests to compare.

use std::fmt::Debug;
use std::time::Duration;

use revquic_plugin_sdk::quic::KPacketNumberSpace::ApplicationData as Data;
use revquic_plugin_sdk::quic::{self, ConnectionField as C, RecoveryField as R};
use revquic_plugin_sdk::quic::{Direction, Frame, IDList, PacketNumberSpaceField as S};
use revquic_plugin_sdk::{Bytes, Error, Host, Result, UnixInstant, Value, routines};

#[derive(Default)]
struct Spy;

routines!(Spy:
    init, plugin_control_30, plugin_control_31, plugin_control_32,
    before_decode_transport_parameter_2, after_decode_transport_parameter_4,
    after_process_frame_8, after_process_frame_18,
    before_parse_frame_42, after_parse_frame_42, pre_process_frame_42, post_process_frame_42,
    before_should_send_frame_1, before_prepare_frame_1, before_wire_len_1, after_write_frame_1,
    after_on_frame_reserved_1, after_notify_frame_1, before_process_frame_1, log_frame_1,
);

fn show(host: &Host, name: &str, value: impl Debug) -> Result {
    host.print(&format!("{name} = {value:?}"));
    Ok(())
}

fn show_bytes(host: &mut Host, name: &str, bytes: Bytes) -> Result {
    let (mut all, mut byte) = (Vec::new(), [0]);
    loop {
        match host.read(bytes, &mut byte) {
            Ok(()) => all.push(byte[0]),
            Err(Error::Malformed) => return show(host, name, all),
            Err(error) => return show(host, name, error),
        }
    }
}

macro_rules! markers {
    ($($routine:ident),*) => {$(
        fn $routine(&mut self, host: &mut Host) -> Result {
            host.print(stringify!($routine));
            Ok(())
        }
    )*};
}

macro_rules! recovery {
    ($host:ident, $type:ty: $($field:expr),*) => {
        $(show($host, &format!("{:?}", $field), $host.recovery::<$type>($field)?)?;)*
    };
}

impl Spy {
    markers!(
        pre_process_frame_42,
        post_process_frame_42,
        before_should_send_frame_1
    );
    markers!(
        before_prepare_frame_1,
        before_wire_len_1,
        after_write_frame_1
    );
    markers!(after_on_frame_reserved_1);

    fn init(&mut self, host: &mut Host) -> Result {
        host.enable();
        Ok(())
    }

    /// Prints every field.
    fn plugin_control_30(&mut self, host: &mut Host) -> Result {
        let spaces = [
            S::ReceivedPacketNeedAck,
            S::AckEllicited,
            S::NextPacketNumber,
            S::HasSendKeys,
            S::ShouldSend,
            S::LargestRxPacketNumber,
        ];
        let exponent = quic::TransportParameterField::AckDelayExponent;
        let others = [
            C::IsServer,
            C::InternalID,
            C::Version,
            C::MaxTxData,
            C::ConnectionID(Direction::Source, IDList::All),
            C::ConnectionID(Direction::Destination, IDList::Elem(0)),
            C::TransportParameter(quic::Host::Remote, exponent),
            C::Token,
            C::ConnectionError,
            C::HandshakeWriteLevel,
            C::IsEstablished,
            C::IsInEarlyData,
            C::IsBlocked,
            C::HasFlushableStreams,
            C::HasBlockedStreams,
            C::MaxSendUdpPayloadLength,
            C::MaxSendBytes,
            C::Address(quic::Host::Remote, IDList::Elem(0)),
            C::Address(quic::Host::Local, IDList::Length),
            C::RxData,
        ];
        for field in others
            .into_iter()
            .chain(spaces.map(|each| C::PacketNumberSpace(Data, each)))
        {
            let name = format!("{field:?}");
            match host.connection::<Value>(field) {
                Ok(Value::Bytes(bytes)) => show_bytes(host, &name, bytes)?,
                Ok(value) => show(host, &name, value)?,
                Err(error) => show(host, &name, error)?,
            }
        }
        let last = host.connection::<u64>(C::PacketNumberSpace(Data, S::NextPacketNumber))? - 1;
        recovery!(host, Duration: R::LatestRtt, R::SmoothedRtt, R::Rttvar, R::MinRtt, R::MaxAckDelay);
        recovery!(host, Option<UnixInstant>: R::FirstRttSample, R::LossDetectionTimer, R::LossTime(Data));
        recovery!(host, Option<UnixInstant>: R::TimeOfLastAckElicitingPacket(Data), R::CongestionRecoveryStartTime);
        recovery!(host, usize: R::PtoCount(Data), R::MaxDatagramSize, R::BytesInFlight, R::CongestionWindow, R::Ssthresh);
        recovery!(host, u64: R::EcnCeCounters(Data));
        recovery!(host, Option<u64>: R::LargestAckedPacket(Data));
        let packet: Option<quic::SentPacket> = host.recovery(R::SentPackets(Data, last))?;
        show(host, "SentPackets", packet.map(|packet| packet.sent_bytes))
    }

    /// Tries to set fields that are not to be set.
    fn plugin_control_31(&mut self, host: &mut Host) -> Result {
        let refused = host.set_recovery(R::SmoothedRtt, Duration::ZERO);
        refused.or_else(|_| host.set_connection(C::IsServer, true))
    }

    /// Takes a slow start threshold, and has an acknowledgment sent at once.
    fn plugin_control_32(&mut self, host: &mut Host) -> Result {
        host.set_recovery(R::Ssthresh, host.input::<usize>(0)?)?;
        host.set_connection(C::PacketNumberSpace(Data, S::AckEllicited), true)
    }

    fn before_decode_transport_parameter_2(&mut self, host: &mut Host) -> Result {
        show_bytes(host, "first reset token", host.input(0)?)
    }

    fn after_decode_transport_parameter_4(&mut self, host: &mut Host) -> Result {
        let limit = host.read_varint(host.input(0)?)?;
        show(host, "initial_max_data", limit)
    }

    fn after_process_frame_8(&mut self, host: &mut Host) -> Result {
        match host.input(0)? {
            Frame::Stream(frame) => show_bytes(host, "stream data", frame.stream_data),
            _ => Err(Error::Malformed),
        }
    }

    fn after_process_frame_18(&mut self, host: &mut Host) -> Result {
        match host.input(0)? {
            Frame::NewConnectionId(id) => show_bytes(host, "reset token", id.stateless_reset_token),
            _ => Err(Error::Malformed),
        }
    }

    fn before_parse_frame_42(&mut self, host: &mut Host) -> Result {
        show_bytes(host, "unparsed", host.input(0)?)
    }

    fn after_parse_frame_42(&mut self, host: &mut Host) -> Result {
        show_bytes(host, "parsed", host.input(0)?)
    }

    fn after_notify_frame_1(&mut self, host: &mut Host) -> Result {
        show(host, "lost", host.input::<bool>(1)?)
    }

    fn before_process_frame_1(&mut self, host: &mut Host) -> Result {
        let attempts = [
            host.set_recovery(R::CongestionWindow, 1_000_000_usize),
            host.set_connection(C::MaxTxData, 0_u64),
            host.set_timer(host.now()?, 0, 0),
            host.register_parameter(0x77),
            host.output(true),
            host.call(0xb, &[]).map(drop),
        ];
        show(
            host,
            "changes made by a hook",
            attempts.iter().flatten().count(),
        )
    }

    fn log_frame_1(&mut self, host: &mut Host) -> Result {
        host.write(host.input(1)?, b"PING\n\x1b[2J")
    }
}
