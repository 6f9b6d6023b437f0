//! Loading plugins, and pairs that run them.

use std::sync::{Arc, LazyLock, Mutex};

use revquic::{CloseReason, TransportCode, Version};
use revquic_plugins::{ControlError, Plugin, PluginBuilder, Plugins, Value};
use revquic_sim::{Pair, PairBuilder, Role};

pub fn load(name: &str, builder: PluginBuilder) -> Plugin {
    let built = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../target/plugins");
    let loaded = builder.load_file(format!("{built}/{name}.wasm"));
    loaded.unwrap_or_else(|error| panic!("{error}; has `make plugins` run?"))
}

pub static PADDING: LazyLock<Plugin> = LazyLock::new(|| load("padding", Plugin::builder()));
pub static DUMMY: LazyLock<Plugin> = LazyLock::new(|| load("dummy", Plugin::builder()));
pub static PROBE: LazyLock<Plugin> = LazyLock::new(|| load("probe", Plugin::builder()));

pub fn set(plugins: &[&Plugin]) -> Plugins {
    Plugins::new(plugins.iter().map(|&plugin| plugin.clone())).unwrap()
}

pub fn with(version: Version, client: &[&Plugin], server: &[&Plugin]) -> PairBuilder {
    let extend = |plugins: &[&Plugin]| {
        let plugins = (!plugins.is_empty()).then(|| set(plugins));
        move |_: &revquic::Connection| plugins.as_ref().map(Plugins::extension)
    };
    let (client, server) = (extend(client), extend(server));
    (Pair::builder(version).client(|config| config.extension(client)))
        .server(|config| config.extension(server))
}

pub fn control(
    pair: &mut Pair,
    role: Role,
    id: u64,
    inputs: &[Value],
) -> Result<Vec<Value>, ControlError> {
    let now = pair.now();
    revquic_plugins::control(pair.side(role).conn, id, inputs, now)
}

/// Runs until that end has closed the connection by itself.
#[track_caller]
pub fn failure(pair: &mut Pair, role: Role) -> (TransportCode, String) {
    pair.run_until(|pair| (pair.try_side(role)).is_some_and(|side| side.close_reason().is_some()));
    match pair.side(role).close_reason() {
        Some(CloseReason::Transport {
            by_peer: false,
            code,
            reason,
        }) => (*code, reason.clone()),
        other => panic!("closed by {other:?}"),
    }
}

/// What plugins have printed.
#[derive(Clone, Default)]
pub struct Lines(Arc<Mutex<Vec<String>>>);

impl Lines {
    pub fn builder(&self) -> PluginBuilder {
        let lines = self.0.clone();
        Plugin::builder().on_print(move |_, line| lines.lock().unwrap().push(line.into()))
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

/// A module that imports all but the file functions as `$name`, and has `data` at address 0.
///
/// Its `init` enables it and runs `init`. Each routine is a name and a body that leaves an `i64`.
pub fn module(data: &[u8], init: &str, routines: &[(&str, &str)]) -> Vec<u8> {
    let uses_files = init.contains("_file") || routines.iter().any(|each| each.1.contains("_file"));
    let imports = [
        ("get_input", "i32 i32 i32", "i64"),
        ("save_output", "i32 i32", "i64"),
        ("save_outputs", "i32 i32", "i64"),
        ("get_bytes", "i64 i64 i32 i32", "i64"),
        ("put_bytes", "i64 i32 i32", "i64"),
        ("register", "i32 i32", "i64"),
        ("set_timer", "i32 i32 i64 i64", "i64"),
        ("set_recovery", "i32 i32 i32 i32", "i64"),
        ("get_connection", "i32 i32 i32 i32", "i64"),
        ("poctl", "i64 i32 i32 i32 i32", "i64"),
        ("print", "i32 i32", ""),
        ("enable", "", ""),
        ("create_file", "i32 i32", "i64"),
        ("write_file", "i64 i32 i32", "i64"),
    ];
    let mut text = String::from("(module");
    for (name, params, result) in imports {
        if uses_files || !name.ends_with("_file") {
            text += &format!(
                r#"(import "env" "{name}_from_plugin" (func ${name} (param {params}) (result {result})))"#
            );
        }
    }
    let data: String = data.iter().map(|byte| format!("\\{byte:02x}")).collect();
    text += &format!(
        r#"(memory (export "memory") 1) (table 1 funcref) (data (i32.const 0) "{data}")
        (global $count (mut i64) (i64.const 0))
        ;; The tag of an input that is `Bytes`, if it is below 2^14.
        (func $tag (param i32) (result i64)
            (drop (call $get_input (local.get 0) (i32.const 4000) (i32.const 100)))
            (i64.add (i64.and (i64.load8_u (i32.const 4001)) (i64.const 127))
                (i64.mul (i64.shr_u (i64.load8_u (i32.const 4001)) (i64.const 7))
                    (i64.shl (i64.load8_u (i32.const 4002)) (i64.const 7)))))
        (func $dive (result i64) (i64.add (call $dive) (i64.const 1)))
        (func (export "init") (param i32) (result i64) (call $enable) {init} (i64.const 0))"#
    );
    for (name, body) in routines {
        text += &format!(r#"(func (export "{name}") (param i32) (result i64) {body})"#);
    }
    wat::parse_str(text + ")").unwrap()
}

pub fn assemble(name: &str, data: &[u8], init: &str, routines: &[(&str, &str)]) -> Plugin {
    (Plugin::builder().load(name, &module(data, init, routines))).unwrap()
}

/// The one file in a folder.
pub fn only_file(folder: &std::path::Path) -> std::path::PathBuf {
    let mut files: Vec<_> = folder.read_dir().unwrap().collect();
    assert_eq!(files.len(), 1);
    files.remove(0).unwrap().path()
}
