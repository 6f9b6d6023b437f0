//! Fields, hooks, permissions, and built-in frames that a plugin takes over.

use std::collections::HashMap;

use revquic::{StreamKind, Version};
use revquic_plugins::{ControlError, Permission, Plugin, Value};
use revquic_sim::script::kind;
use revquic_sim::{Pair, Role, Wiretap, each_version, ms, secs};

use crate::util::*;

#[test]
fn all_43_fields_can_be_read() {
    let lines = Lines::default();
    let spy = load("spy", lines.builder().deny(Permission::Data));
    each_version(|version| {
        let builder = with(version, &[], &[&spy]).client(|it| it.connection_window(77_777, 77_777));
        let mut pair = builder.connect();
        pair.transfer(Role::Client, 1234);
        pair.run_for(secs(1));
        pair.server().ping();
        pair.flush();
        lines.take();
        control(&mut pair, Role::Server, 0x30, &[]).unwrap();
        let printed = lines.take();
        let fields: HashMap<_, _> = printed
            .iter()
            .filter_map(|line| line.split_once(" = "))
            .collect();
        // Two are asked for twice, and one only holds the six of a space.
        assert_eq!(fields.len() - 2 + 1, 43, "{fields:#?}");

        let stats = pair.server().stats();
        let expect = |name: &str, value: &str| {
            assert!(fields[name].starts_with(value), "{name} = {}", fields[name]);
        };
        let of_space = |name| format!("PacketNumberSpace(ApplicationData, {name})");
        expect("IsServer", "Bool(true)");
        expect("InternalID", "U64(");
        expect("Version", &format!("U32({})", version.number()));
        expect("MaxTxData", "U64(77777)");
        expect("RxData", "U64(1234)");
        expect("ConnectionID(Source, All)", "[");
        expect("ConnectionID(Destination, Elem(0))", "[");
        expect("TransportParameter(Remote, AckDelayExponent)", "U64(3)");
        expect("Token", "Refused");
        expect("ConnectionError", "Absent");
        expect("HandshakeWriteLevel", "I32(3)");
        expect("IsEstablished", "Bool(true)");
        for name in [
            "IsInEarlyData",
            "IsBlocked",
            "HasFlushableStreams",
            "HasBlockedStreams",
        ] {
            expect(name, "Bool(false)");
        }
        expect("MaxSendUdpPayloadLength", &format!("U64({})", stats.mtu));
        expect("MaxSendBytes", &format!("U64({})", u64::MAX));
        expect("Address(Remote, Elem(0))", "SocketAddr(192.0.2.1:50000)");
        expect("Address(Local, Length)", "U64(1)");
        expect(&of_space("HasSendKeys"), "Bool(true)");
        expect(&of_space("AckEllicited"), "Bool(false)");
        expect(&of_space("ShouldSend"), "Bool(false)");
        expect(&of_space("ReceivedPacketNeedAck"), "Bool(");
        expect(&of_space("LargestRxPacketNumber"), "U64(");
        expect("MinRtt", "20ms");
        expect("MaxAckDelay", "25ms");
        expect("SmoothedRtt", &format!("{:?}", stats.rtt));
        expect("CongestionWindow", &stats.cwnd.to_string());
        expect("BytesInFlight", &stats.in_flight.to_string());
        expect("SentPackets", &format!("Some({})", stats.in_flight));
        expect("MaxDatagramSize", &stats.mtu.to_string());
        expect("Ssthresh", &u32::MAX.to_string());
        expect("PtoCount(ApplicationData)", "0");
        expect("EcnCeCounters(ApplicationData)", "0");
        expect("LossTime(ApplicationData)", "None");
        expect("CongestionRecoveryStartTime", "None");
        expect("LargestAckedPacket(ApplicationData)", "Some(");
        expect(
            "TimeOfLastAckElicitingPacket(ApplicationData)",
            "Some(Instant",
        );
        expect("FirstRttSample", "Some(Instant");
        expect("LossDetectionTimer", "Some(Instant");
    });
}

#[test]
fn only_safe_fields_can_be_written() {
    let lines = Lines::default();
    let spy = load("spy", lines.builder());
    let mut pair = with(Version::V1, &[], &[&spy]).connect();
    pair.run_for(secs(1));
    lines.take();
    assert_eq!(
        control(&mut pair, Role::Server, 0x31, &[]),
        Err(ControlError::Code(-1))
    );
    let refusals = ["SmoothedRtt", "IsServer"]
        .map(|name| format!("refused: setting {name}, which is read-only"));
    assert_eq!(lines.take(), refusals);

    pair.client().ping();
    pair.run_for(ms(11));
    let acks = pair.server().stats().acks_sent;
    control(&mut pair, Role::Server, 0x32, &[Value::Usize(54_321)]).unwrap();
    pair.flush();
    assert_eq!(pair.server().stats().acks_sent, acks + 1);
    control(&mut pair, Role::Server, 0x30, &[]).unwrap();
    assert!(lines.take().contains(&"Ssthresh = 54321".into()));
}

#[test]
fn hooks_see_a_built_in_frame_and_change_nothing() {
    let (folder, lines) = (tempfile::tempdir().unwrap(), Lines::default());
    let spy = load("spy", lines.builder().log_frames(true));
    let setter = load("published", Plugin::builder().folder(folder.path()));
    each_version(|version| {
        let mut pair = with(version, &[&spy, &setter], &[&setter]).connect();
        pair.run_for(secs(1));
        lines.take();
        pair.client().ping();
        pair.run_for(secs(1));
        let expected = [
            "before_should_send_frame_1",
            "before_prepare_frame_1",
            "before_wire_len_1",
            "after_write_frame_1",
            "after_on_frame_reserved_1",
            r"sent PING\n\u{1b}[2J",
            "lost = false",
        ];
        assert_eq!(lines.take(), expected);

        pair.server().ping();
        pair.run_for(secs(1));
        assert!(lines.take().contains(&"changes made by a hook = 0".into()));
        assert!(pair.client().stats().cwnd < 100_000);
        pair.transfer(Role::Client, 1000);
    });
}

#[test]
fn a_plugin_needs_no_init() {
    let text = r#"(module (import "env" "enable_from_plugin" (func $enable)) (memory (export "memory") 1)
        (func (export "decode_transport_parameter_3d00") (export "plugin_control_1")
            (param i32) (result i64) (call $enable) (i64.const 0)))"#;
    let plugin = Plugin::builder()
        .load("x", &wat::parse_str(text).unwrap())
        .unwrap();
    let mut pair = with(Version::V1, &[&plugin], &[&DUMMY]).connect();
    assert_eq!(control(&mut pair, Role::Client, 1, &[]), Ok(vec![]));
}

#[test]
fn data_and_keys_take_their_permissions() {
    let (folder, lines) = (tempfile::tempdir().unwrap(), Lines::default());
    let numbers = load("published", Plugin::builder().folder(folder.path()));
    let trusted = load("spy", lines.builder().allow(Permission::Keys));
    let untrusted = load("spy", lines.builder().deny(Permission::Data));
    each_version(|version| {
        for (spy, may_read) in [(&trusted, true), (&untrusted, false)] {
            let builder = with(version, &[spy, &numbers], &[&numbers]);
            let mut pair = builder
                .server(|it| it.connection_window(5000, 5000))
                .connect();
            let id = pair.server().stream_open(StreamKind::Uni).unwrap();
            let _ = pair.server().stream_send(id, &[7, 8], false).unwrap();
            control(&mut pair, Role::Server, 0xa, &[Value::U64(9)]).unwrap();
            pair.run_for(secs(1));

            let printed = lines.take();
            let has = |start: &str| printed.iter().any(|line| line.starts_with(start));
            for (name, bytes) in [
                ("first reset token", "["),
                ("reset token", "["),
                ("stream data", "[7, 8]"),
                ("unparsed", "[0, 0, 0, 0, 0, 0, 0, 9"),
            ] {
                assert_eq!(has(&format!("{name} = {bytes}")), may_read, "{name}");
                assert_eq!(has(&format!("{name} = Refused")), !may_read, "{name}");
            }
            let end = [
                "parsed = [0, 0, 0, 0, 0, 0, 0, 9]",
                "pre_process_frame_42",
                "post_process_frame_42",
            ];
            assert!(has("initial_max_data = 5000") && printed.windows(3).any(|lines| lines == end));
            assert_eq!(
                control(&mut pair, Role::Client, 0xb, &[]).unwrap()[0],
                Value::U64(9)
            );
        }
    });
}

#[test]
fn a_plugin_sends_and_applies_max_data() {
    let plugin = load("max_data", Plugin::builder());
    each_version(|version| {
        let builder = with(version, &[&plugin], &[&plugin]);
        let mut pair = builder
            .server(|it| it.connection_window(2000, 1 << 20))
            .start();
        let mut tap = Wiretap::new(&mut pair);
        pair.handshake();
        control(
            &mut pair,
            Role::Server,
            1,
            &[Value::U64(9000), Value::U64(1)],
        )
        .unwrap();
        pair.run_for(secs(1));
        let packets = tap.take(&mut pair);
        let frames = packets
            .iter()
            .flat_map(|packet| packet.frames_of(kind::MAX_DATA));
        assert_eq!(
            frames.map(|frame| frame.ints[1]).collect::<Vec<_>>(),
            [9000]
        );
        let id = pair.client().stream_open(StreamKind::Uni).unwrap();
        assert_eq!(pair.client().stream_capacity(id), Ok(9000));
        pair.transfer(Role::Client, 3_000_000);
    });
}

#[test]
fn plugins_join_a_running_connection() {
    let failing = assemble("failing", &[], "(loop (br 0))", &[]);
    each_version(|version| {
        let mut pair = Pair::new(version);
        let attach = |pair: &mut Pair, plugin: &Plugin| {
            let now = pair.now();
            (set(&[plugin]).attach(pair.client().conn, now)).map_err(|error| error.to_string())
        };
        assert_eq!(
            control(&mut pair, Role::Client, 0x20, &[]),
            Err(ControlError::Unavailable)
        );
        for plugin in [&*PROBE, &*PADDING] {
            let error = attach(&mut pair, &failing).unwrap_err();
            assert_eq!(error, "plugin failing failed in init: it ran out of fuel");
            attach(&mut pair, plugin).unwrap();
        }
        assert!(
            attach(&mut pair, &PROBE)
                .unwrap_err()
                .contains("both define")
        );
        control(&mut pair, Role::Client, 0x10, &[true.into()]).unwrap();
        control(&mut pair, Role::Client, 0x20, &[]).unwrap();
        pair.transfer(Role::Client, 100_000);
        assert_eq!(
            control(&mut pair, Role::Client, 0x21, &[]).unwrap().len(),
            1
        );
    });
}
