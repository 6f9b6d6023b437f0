//! A plugin that misbehaves costs its own connection, and no other.

use std::sync::atomic::{AtomicBool, Ordering};

use pluginop_common::quic::{ExtensionFrame, Frame, FrameRegistration, Registration};
use pluginop_common::quic::{FrameSendKind, FrameSendOrder};
use revquic::{CloseReason, TransportCode, Version};
use revquic_plugins::{ControlError, Plugin, Value};
use revquic_sim::{Pair, Role, Wiretap, each_version, ms, secs};

use crate::util::*;

const ZERO: &str = "(i64.const 0)";

/// A server whose second connection has the plugin. Its first goes on, and a third works.
#[track_caller]
fn contained(plugin: &Plugin, reason: &str) {
    each_version(|version| {
        let (plugins, benign) = (set(&[plugin]), set(&[&PADDING]));
        let (first, second) = (AtomicBool::new(true), AtomicBool::new(true));
        let choose = move |_: &revquic::Connection| {
            let is_second =
                !first.swap(false, Ordering::Relaxed) && second.swap(false, Ordering::Relaxed);
            Some(if is_second { &plugins } else { &benign }.extension())
        };
        let mut pair = Pair::builder(version)
            .server(|it| it.extension(choose))
            .connect();
        let bystander = pair.handle(Role::Client).unwrap();

        pair.reconnect(None);
        assert!(
            pair.run_within(secs(5), |pair| pair.client().close_reason().is_some()),
            "{reason}"
        );
        let closed = pair.client().close_reason().cloned().unwrap();
        assert!(
            matches!(closed, CloseReason::Transport { by_peer: true, .. }),
            "{closed}"
        );
        assert!(closed.to_string().contains(reason), "{closed}");

        let endpoint = &mut pair.host(Role::Client).endpoint;
        let conn = endpoint.get_mut(bystander).unwrap();
        let before = conn.stats().packets_received;
        conn.ping();
        pair.run_for(secs(1));
        let conn = pair.host(Role::Client).endpoint.get(bystander).unwrap();
        assert!(conn.close_reason().is_none() && conn.stats().packets_received > before);
        pair.reconnect(None);
        pair.handshake();
        pair.transfer(Role::Server, 10_000);
    });
}

#[test]
fn loops_traps_growth_and_bad_pointers_are_contained() {
    for (body, reason) in [
        ("(loop (br 0))", "ran out of fuel"),
        (
            "(loop (memory.fill (i32.const 0) (i32.const 1) (i32.const 65536)) (br 0))",
            "fuel",
        ),
        (
            "(loop (call $print (i32.const 0) (i32.const 65536)) (br 0))",
            "fuel",
        ),
        (
            "(loop (drop (call $get_bytes (i64.const -1) (i64.const 1) (i32.const 0) (i32.const 1))) (br 0))",
            "fuel",
        ),
        ("unreachable", "it panicked"),
        ("(drop (call $dive))", "call stack exhausted"),
        (
            "(drop (i32.div_u (i32.const 1) (i32.load (i32.const 64))))",
            "divide by zero",
        ),
        ("(drop (i32.load (i32.const -4)))", "out of bounds"),
        (
            "(loop (drop (memory.grow (i32.const 1))) (br 0))",
            "the limit is 4194304",
        ),
        (
            "(drop (table.grow (ref.null func) (i32.const 20000)))",
            "the limit is 10000",
        ),
        (
            "(call $print (i32.const 65530) (i32.const 7))",
            "beyond its memory",
        ),
        (
            "(call $print (i32.const -1) (i32.const -1))",
            "beyond its memory",
        ),
        (
            "(drop (call $get_connection (i32.const 9) (i32.const 1) (i32.const 1) (i32.const -1)))",
            "beyond its memory",
        ),
        (
            "(drop (call $register (i32.const 0) (i32.const 4)))",
            "a malformed value",
        ),
    ] {
        let hook = format!("{body} {ZERO}");
        contained(
            &assemble("bad", &[0xff; 4], "", &[("after_process_frame_2", &hook)]),
            reason,
        );
    }
    contained(
        &assemble("bad", &[], "unreachable", &[]),
        "plugin bad failed in init",
    );
    contained(
        &assemble("bad", &[], "(return (i64.const 7))", &[]),
        "it returned 7",
    );
}

/// Values at addresses 0, 32, 64 and so on.
fn data(values: &[&[u8]]) -> Vec<u8> {
    let padded = |value: &&[u8]| [value, &[0; 32][value.len()..]].concat();
    values.iter().flat_map(padded).collect()
}

fn encoded(value: impl serde::Serialize) -> Vec<u8> {
    postcard::to_allocvec(&value).unwrap()
}

/// Always sends frames of type `kind`, says that each has `len` bytes, and writes `bytes`.
fn sender(kind: u64, len: usize, bytes: &[u8]) -> Plugin {
    sender_with(kind, len, bytes, &[])
}

fn sender_with(kind: u64, len: usize, bytes: &[u8], more_routines: &[(&str, &str)]) -> Plugin {
    let (order, many) = (FrameSendOrder::First, FrameSendKind::ManyPerPacket);
    let frame_type = kind;
    let data = data(&[
        &encoded(Registration::Frame(FrameRegistration::new(
            kind, order, many, true, true,
        ))),
        &encoded(Value::Bool(true)),
        &encoded(Value::from(Frame::Extension(ExtensionFrame {
            frame_type,
            tag: 0,
        }))),
        &encoded(Value::from(len)),
        bytes,
    ]);
    let output = |index| {
        format!(
            "(call $save_output (i32.const {}) (i32.const 32))",
            32 * index
        )
    };
    let write = format!(
        "(drop (call $put_bytes (call $tag (i32.const 1)) (i32.const 128) (i32.const {}))) {ZERO}",
        bytes.len()
    );
    let names = [
        "should_send_frame",
        "prepare_frame",
        "wire_len",
        "write_frame",
    ];
    let names = names.map(|name| format!("{name}_{kind:x}"));
    let bodies = [output(1), output(2), output(3), write];
    let routines: Vec<_> = names
        .iter()
        .zip(&bodies)
        .map(|(a, b)| (&a[..], &b[..]))
        .chain(more_routines.iter().copied())
        .collect();
    assemble(
        "liar",
        &data,
        "(drop (call $register (i32.const 0) (i32.const 32)))",
        &routines,
    )
}

#[test]
fn a_frame_is_what_its_plugin_said_or_is_not_sent() {
    contained(&sender(0x21, 2, &[0x1e, 0]), "its frame is of another type");
    contained(&sender(0x10, 2, &[0x10, 0x40]), "is malformed");
    contained(&sender(0x01, 2, &[0x01, 0x1e]), "is malformed");
    each_version(|version| {
        for liar in [
            sender(0x21, 1, &[0x21, 0]),
            sender(0x21, usize::MAX, &[0x21]),
        ] {
            with(version, &[], &[&liar])
                .connect()
                .transfer(Role::Server, 20_000);
        }
    });
}

#[test]
fn a_parser_that_misreads_closes_the_connection() {
    let frame = encoded(Value::from(Frame::Extension(ExtensionFrame {
        frame_type: 0x21,
        tag: 0,
    })));
    let output = "(call $save_output (i32.const 0) (i32.const 32))";
    for (parse, code, reason) in [
        (
            output,
            TransportCode::FRAME_ENCODING_ERROR,
            "not as long as",
        ),
        (
            "(i64.const 3)",
            TransportCode::FRAME_ENCODING_ERROR,
            "in parse_frame_21: it returned 3",
        ),
        (
            ZERO,
            TransportCode::INTERNAL_ERROR,
            "it did not output a frame",
        ),
    ] {
        let routines = [("parse_frame_21", parse), ("process_frame_21", ZERO)];
        let parser = assemble("parser", &frame, "", &routines);
        let mut pair = with(
            Version::Reverso,
            &[&sender(0x21, 2, &[0x21, 0])],
            &[&parser],
        )
        .start();
        let failure = failure(&mut pair, Role::Server);
        assert!(
            failure.0 == code && failure.1.contains(reason),
            "{failure:?}"
        );
    }
}

#[test]
fn a_parameter_with_a_wrong_length_or_id_is_not_sent() {
    for bytes in [&[0x21, 5, 0][..], &[0x21, 0, 4, 0], &[0x04, 1, 0]] {
        let data = data(&[&encoded(Registration::TransportParameter(0x21)), bytes]);
        let write = format!(
            "(drop (call $put_bytes (call $tag (i32.const 0)) (i32.const 32) (i32.const {}))) {ZERO}",
            bytes.len()
        );
        let init = "(drop (call $register (i32.const 0) (i32.const 32)))";
        let liar = assemble(
            "liar",
            &data,
            init,
            &[("write_transport_parameter_21", &write)],
        );
        contained(
            &liar,
            "it did not write its ID, a length and that many bytes",
        );
    }
}

#[test]
fn endless_frames_stay_within_the_congestion_window() {
    each_version(|version| {
        let mut pair = with(version, &[], &[&sender(0x01, 1, &[0x01])]).start();
        let mut tap = Wiretap::new(&mut pair);
        pair.handshake();
        let uplink = pair.uplink;
        pair.outage(uplink, secs(1));
        pair.run_for(ms(500));
        let packets = tap.take(&mut pair);
        assert!(packets.iter().map(|packet| packet.len).sum::<usize>() < 30_000);
    });
}

#[test]
fn its_own_frames_earn_a_plugin_no_fuel() {
    // Less than the 4,000 units that other events pay.
    let work = format!(
        "(global.set $count (i64.const 300))
        (loop (global.set $count (i64.sub (global.get $count) (i64.const 1)))
            (br_if 0 (i32.wrap_i64 (global.get $count)))) {ZERO}"
    );
    let plugin = sender_with(0x01, 1, &[0x01], &[("notify_frame_1", &work)]);
    contained(&plugin, "ran out of fuel");
}

const SET_TIMER: &str = "(call $set_timer (i32.const 0) (i32.const 2) (i64.const 0) (i64.const 1))";

#[test]
fn a_timer_cannot_keep_the_thread_busy() {
    let lines = Lines::default();
    let tick = format!("(call $print (i32.const 0) (i32.const 0)) {SET_TIMER}");
    let bytes = module(
        &[],
        &format!("(drop {SET_TIMER})"),
        &[("on_plugin_timeout_1", &tick)],
    );
    let mut pair = with(
        Version::V1,
        &[&lines.builder().load("x", &bytes).unwrap()],
        &[],
    )
    .start();
    pair.run_for(ms(100));
    assert!((390..=401).contains(&lines.take().len()));

    // Each call is far within the tank, and their sum is not.
    let work = format!(
        "(loop (global.set $count (i64.add (global.get $count) (i64.const 1)))
            (br_if 0 (i32.wrap_i64 (i64.and (global.get $count) (i64.const 0xffff))))) {SET_TIMER}"
    );
    let init = format!("(drop {SET_TIMER})");
    contained(
        &assemble("busy", &[], &init, &[("on_plugin_timeout_1", &work)]),
        "fuel",
    );
}

#[test]
fn a_talkative_plugin_loses_lines_and_lives() {
    let lines = Lines::default();
    let routine = format!("(call $print (i32.const 0) (i32.const 65536)) {ZERO}");
    let bytes = module(&[b' '; 2000], "", &[("plugin_control_1", &routine)]);
    let (mut pair, _) = call(&[&lines.builder().load("x", &bytes).unwrap()]);
    for _ in 0..50_000 {
        control(&mut pair, Role::Client, 1, &[]).unwrap();
    }
    let lines = lines.take();
    assert!(lines.len() == 1001 && lines[0].is_empty() && lines[1000].starts_with("too many"));
}

/// Runs the control call 1 on a client.
fn call(plugins: &[&Plugin]) -> (Pair, Result<Vec<Value>, ControlError>) {
    let mut pair = with(Version::V1, plugins, &[]).connect();
    let result = control(&mut pair, Role::Client, 1, &[]);
    (pair, result)
}

#[test]
fn lists_of_timers_and_outputs_end() {
    let count = "(global.set $count (i64.add (global.get $count) (i64.const 1)))";
    let far = [[0xff; 9].as_slice(), &[1], &[0xff; 4], &[0x0f]].concat();
    for (data, step) in [
        (
            &far[..],
            "(call $set_timer (i32.const 0) (i32.const 15) (global.get $count) (i64.const 0))",
        ),
        (&[0, 1], "(call $save_output (i32.const 0) (i32.const 2))"),
    ] {
        let body = format!("(loop {count} (br_if 0 (i64.eqz {step}))) (global.get $count)");
        let plugin = assemble("x", data, "", &[("plugin_control_1", &body)]);
        assert_eq!(call(&[&plugin]).1, Err(ControlError::Code(65)));
    }
    let huge = "(call $save_outputs (i32.const 0) (i32.const 65536))";
    let plugin = assemble(
        "x",
        &[0xff, 0xff, 0xff, 0x7f],
        "",
        &[("plugin_control_1", huge)],
    );
    assert_eq!(call(&[&plugin]).1, Err(ControlError::Code(-1)));
}

#[test]
fn calls_between_plugins_neither_cycle_nor_run_deep() {
    let lines = Lines::default();
    let relay = |from: u32, to: u32| {
        let body = format!(
            "(call $poctl (i64.const {to}) (i32.const 0) (i32.const 1) (i32.const 1) (i32.const 99))"
        );
        let bytes = module(&[], "", &[(&format!("plugin_control_{from}"), &body)]);
        lines.builder().load(&format!("p{from}"), &bytes).unwrap()
    };
    let chain: Vec<_> = (1..=5).map(|from| relay(from, from + 1)).collect();
    assert_eq!(call(&Vec::from_iter(&chain)).1, Err(ControlError::Code(-3)));
    assert_eq!(lines.take(), ["refused: calls more than 4 deep"]);
    assert_eq!(
        call(&[&chain[0], &relay(2, 1)]).1,
        Err(ControlError::Code(-3))
    );
    assert_eq!(
        lines.take(),
        ["refused: a call to a plugin that is running"]
    );

    let trap = assemble("trap", &[], "", &[("plugin_control_2", "unreachable")]);
    let (mut pair, result) = call(&[&chain[0], &trap]);
    let reason = "plugin trap failed in plugin_control_2: it panicked";
    assert_eq!(result, Err(ControlError::Failed(reason.into())));
    assert_eq!(
        failure(&mut pair, Role::Client),
        (TransportCode::INTERNAL_ERROR, reason.into())
    );
}

#[test]
fn files_stay_in_their_folder_and_under_their_quota() {
    let outer = tempfile::tempdir().unwrap();
    let (folder, lines) = (outer.path().join("granted"), Lines::default());
    let run = |name: &str| {
        let body = format!(
            "(global.set $count (call $create_file (i32.const 0) (i32.const {})))
            (loop (br_if 0 (i64.gt_s
                (call $write_file (global.get $count) (i32.const 0) (i32.const 1000)) (i64.const 0))))
            {ZERO}",
            name.len()
        );
        let bytes = module(name.as_bytes(), "", &[("plugin_control_1", &body)]);
        let builder = lines.builder().folder(&folder).file_quota(10_000);
        call(&[&builder.load("x", &bytes).unwrap()]).1.unwrap();
        lines.take().remove(0)
    };
    let absolute = outer.path().join("absolute");
    for name in ["../up", absolute.to_str().unwrap(), "..", r"..\back"] {
        assert_eq!(run(name), "refused: writing past its file quota");
    }
    for name in ["", "a/", "a\0b", "a b", &"x".repeat(65)] {
        assert!(run(name).starts_with("refused: a file name that is not"));
    }
    assert_eq!(outer.path().read_dir().unwrap().count(), 1);
    let sizes = folder
        .read_dir()
        .unwrap()
        .map(|file| file.unwrap().metadata().unwrap().len());
    assert_eq!(sizes.collect::<Vec<_>>(), [5000; 4]);
}

#[test]
fn a_note_counts_against_the_quota_once() {
    let remember = "(call $poctl (i64.const 0x7265767100000003)
        (i32.const 0) (i32.const 1) (i32.const 1) (i32.const 99))";
    let bytes = module(&[], "", &[("plugin_control_1", remember)]);
    for (quota, refusals) in [(4096, 0), (4095, 5)] {
        let folder = tempfile::tempdir().unwrap();
        let builder = Plugin::builder().folder(folder.path()).file_quota(quota);
        let plugin = builder.load("x", &bytes).unwrap();
        let refused = (0..5).filter(|_| call(&[&plugin]).1.is_err());
        assert_eq!(refused.count(), refusals);
    }
}

#[test]
fn instances_are_counted() {
    let builder = Plugin::builder().max_instances(0);
    let plugin = builder.load("many", &module(&[], "", &[])).unwrap();
    contained(
        &plugin,
        "plugin many cannot start: the process has reached its limit of 0",
    );
}
