//! What is refused at load, and why.

use revquic_plugins::{LoadError, Permission, Plugin, Plugins};
use revquic_sim::Rng;

use crate::util::*;

const ZERO: &str = "(i64.const 0)";

#[track_caller]
fn refuses(bytes: &[u8], reason: &str) {
    let error = Plugin::builder().load("x", bytes).unwrap_err().to_string();
    assert!(
        error.starts_with("plugin x ") && error.contains(reason),
        "{error}"
    );
}

#[test]
fn files_that_are_no_modules_are_named() {
    refuses(b"", "is empty");
    refuses(b"hello\r\n", "is not WebAssembly");
    refuses(b"\xef\xbb\xbf\r\n(module)", "is WebAssembly text");
    refuses(b"\x7fELF\x02\x01", "--target wasm32-unknown-unknown");
    refuses(b"\x1f\x8b\x08", "is compressed");
    refuses(b"\0asm\x0d\0\x01\0", "is a component");
    refuses(b"\0asm\x01", "damaged");
    let good = module(&[], "", &[]);
    refuses(&good[..good.len() / 2], "is not a valid module");
    refuses(&[good, vec![0; 4 << 20]].concat(), "is over 4 MiB");
    let endless = Plugin::load_file("/dev/zero").unwrap_err();
    assert!(endless.to_string().contains("is not WebAssembly"));
    assert!(matches!(Plugin::load_file("/"), Err(LoadError::Io { .. })));
}

#[test]
fn a_module_that_needs_what_the_host_lacks_is_refused() {
    let init = r#"(func (export "init") (param i32) (result i64) (i64.const 0))"#;
    let memory = r#"(memory (export "memory") 1)"#;
    for (text, reason) in [
        (
            format!(r#"(import "wasi" "fd_write" (func)) {memory}"#),
            "imports wasi.fd_write, which",
        ),
        (
            format!(r#"(import "env" "\1b[2J" (func)) {memory}"#),
            r"imports env.\u{1b}[2J",
        ),
        (
            format!(r#"(import "env" "print_from_plugin" (func)) {memory}"#),
            "print_from_plugin",
        ),
        (String::new(), "does not export its memory"),
        (
            r#"(memory (export "memory") 65)"#.into(),
            "the limit is 4194304",
        ),
        (format!("{memory} (memory 1)"), "multiple memories"),
        (
            r#"(memory (export "memory") 1 1 shared)"#.into(),
            "not a valid module",
        ),
        (
            format!("{memory} (table 10001 funcref)"),
            "the limit is 10000",
        ),
        (
            format!("{memory} (table 1 funcref) (table 1 funcref)"),
            "more than one table",
        ),
        (
            format!("{memory} (func $s (loop (br 0))) (start $s)"),
            "cannot start: it ran out of fuel",
        ),
        (
            format!(r#"(import "env" "enable_from_plugin" (func $e)) {memory} (start $e)"#),
            "outside a routine",
        ),
        (
            format!(r#"{memory} (func (export "wire_len_7"))"#),
            "from i32 to i64",
        ),
    ] {
        refuses(
            &wat::parse_str(format!("(module {text} {init})")).unwrap(),
            reason,
        );
    }
    refuses(
        &wat::parse_str(format!("(module {memory})")).unwrap(),
        "no `init`",
    );

    for (routine, reason) in [
        ("update_rtt", "a routine that this host does not have"),
        ("parse_frame_zz", "hexadecimal"),
        ("write_frame_2", "only the transport sends that frame"),
        ("write_frame_2f7e", "only the transport sends that frame"),
        ("write_transport_parameter_4", "only the transport writes"),
        ("decode_transport_parameter_4", "the transport decodes"),
        ("should_send_frame_50", "no prepare_frame"),
        ("parse_frame_50", "no process_frame"),
        ("process_frame_50", "no parse_frame"),
        ("plugin_control_7265767100000001", "a service of the host"),
    ] {
        refuses(&module(&[], "", &[(routine, ZERO)]), reason);
    }
    refuses(
        &module(&[], "", &[("pre_init", ZERO), ("before_init", ZERO)]),
        "repeats",
    );
}

#[test]
fn a_missing_permission_is_found_at_load() {
    let bytes = module(
        &[],
        "(drop (call $create_file (i32.const 0) (i32.const 0)))",
        &[],
    );
    let folder = tempfile::tempdir().unwrap();
    for &permission in Permission::ALL {
        let builder = Plugin::builder().folder(folder.path()).deny(permission);
        match builder.load("x", &bytes) {
            Err(LoadError::Denied { permission: it, .. }) => assert_eq!(it, permission),
            Ok(_) => assert!(matches!(permission, Permission::Data | Permission::Keys)),
            Err(other) => panic!("{other}"),
        }
    }
    refuses(
        &bytes,
        "needs the permission `files`, for create_file_from_plugin",
    );

    let takes_acks = r#"(module (memory (export "memory") 1)
        (func (export "init") (export "process_frame_2") (param i32) (result i64) (i64.const 0)))"#;
    let builder = Plugin::builder().deny(Permission::Frames);
    let error = builder.load("x", &wat::parse_str(takes_acks).unwrap());
    assert!(
        error
            .unwrap_err()
            .to_string()
            .ends_with("`frames`, for process_frame_2")
    );
}

#[test]
fn only_two_definitions_of_one_thing_clash() {
    let join = |first, second| {
        let both = [("a", first), ("b", second)];
        let both = both.map(|(name, routine)| assemble(name, &[], "", &[(routine, ZERO)]));
        Plugins::new(both).err().map(|error| error.to_string())
    };
    for (first, second, subject) in [
        ("plugin_control_1", "plugin_control_1", "control call 0x1"),
        ("wire_len_50", "notify_frame_50", "frame 0x50"),
        ("wire_len_10", "write_frame_10", "the sending of frame 0x10"),
        (
            "process_frame_2",
            "process_frame_3",
            "the receiving of frame 0x3",
        ),
        (
            "write_transport_parameter_50",
            "decode_transport_parameter_50",
            "transport parameter 0x50",
        ),
    ] {
        assert_eq!(
            join(first, second),
            Some(format!("plugins a and b both define {subject}"))
        );
    }
    for (first, second) in [
        ("on_plugin_timeout_1", "on_plugin_timeout_1"),
        ("after_process_frame_2", "after_process_frame_2"),
        ("wire_len_10", "process_frame_10"),
    ] {
        assert_eq!(join(first, second), None);
    }
    let idle = assemble("idle", &[], "", &[]);
    assert!(matches!(
        Plugins::new(vec![idle; 17]),
        Err(LoadError::TooMany)
    ));
}

#[test]
fn damaged_modules_are_refused_or_contained() {
    let body =
        "(call $set_timer (i32.const 0) (i32.const 2) (call $tag (i32.const 0)) (i64.const 1))";
    let good = module(&[1, 1], "", &[("plugin_control_1", body)]);
    let (mut rng, mut loaded) = (Rng::new(9), 0);
    for _ in 0..200 {
        let mut bytes = good.clone();
        bytes[rng.range(8..good.len() as u64) as usize] ^= 1 << rng.range(0..8);
        if let Ok(plugin) = Plugin::builder().load("x", &bytes) {
            loaded += 1;
            let mut pair = with(revquic::Version::V1, &[], &[&plugin]).start();
            pair.run_for(revquic_sim::ms(50));
            if pair.try_side(revquic_sim::Role::Server).is_some() {
                let _ = control(&mut pair, revquic_sim::Role::Server, 1, &[]);
            }
        }
    }
    assert!((10..150).contains(&loaded), "{loaded}");
}
