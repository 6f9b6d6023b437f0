//! `--plugin`, with the modules that `make plugins` builds.

use crate::harness::*;

#[cfg(not(feature = "plugins"))]
#[test]
fn the_flag_names_the_missing_feature() {
    let ran = Folder::new().client("--plugin padding.wasm localhost");
    assert!(ran.0.status.code() == Some(2) && ran.stderr().contains("--features plugins"));
}

#[cfg(feature = "plugins")]
#[test]
fn both_programs_run_several_plugins_in_both_formats() {
    let folder = Folder::with_plugins();
    let content = folder.fill("www/file", 200_000);
    let server = folder.serve("--plugin dummy.wasm --plugin ack_logger.wasm --plugin-dir logs");
    for wire in ["v1", "reverso"] {
        let flags = "--plugin padding.wasm --plugin dummy.wasm --plugin-log-frames";
        let ran = folder.client(&format!("{flags} --wire {wire} {}/file", server.url));
        assert!(ran.stderr().contains("plugin dummy: received DUMMY\n"));
        assert!(ran.ok() == content);
    }
    assert_eq!(server.stop(), "");
    let logs = folder.list("logs");
    assert_eq!(logs.len(), 2);
    for name in logs {
        let text = folder.text(&format!("logs/{name}"));
        let is_json = |line| serde_json::from_str::<serde_json::Value>(line).is_ok();
        assert!(
            text.contains("received") && text.lines().all(is_json),
            "{text}"
        );
    }
}

#[cfg(feature = "plugins")]
#[test]
fn a_plugin_that_cannot_run_is_refused_with_the_reason() {
    let folder = Folder::with_plugins();
    for (flags, reason) in [
        ("absent.wasm", "cannot use absent.wasm: No such file"),
        ("cert.pem", "plugin cert is not WebAssembly"),
        (
            "ack_logger.wasm",
            "`files`, for create_file_from_plugin; --plugin-dir grants it",
        ),
        (
            "padding.wasm --plugin-deny data,timers",
            "needs the permission `timers`",
        ),
        ("padding.wasm --plugin-allow files", "needs --plugin-dir"),
        (
            "padding.wasm --plugin-allow all",
            "expected one of read, write",
        ),
        (
            "dummy.wasm --plugin dummy.wasm",
            "both define transport parameter 0x3d00",
        ),
    ] {
        let ran = folder.client(&format!("--plugin {flags} 127.0.0.1:9"));
        ran.fails(2, reason);
        let line = format!("--listen 127.0.0.1:0 --root www --plugin {flags}");
        Ran(folder.server_command(&line).output().unwrap()).fails(1, reason);
    }
}

#[cfg(feature = "plugins")]
#[test]
fn keys_are_shown_only_when_allowed() {
    let folder = Folder::with_plugins();
    let server = folder.serve("");
    for (flags, shown) in [("", "Refused"), ("--plugin-allow keys", "[")] {
        let ran = folder.client(&format!(
            "--plugin spy.wasm {flags} {}/hello.txt",
            server.url
        ));
        let line = format!("plugin spy: first reset token = {shown}");
        assert!(ran.stderr().contains(&line), "{}", ran.stderr());
    }
}
