//! The process's one WebAssembly engine.

use std::sync::OnceLock;

use wasmtime::{Config, Engine, Linker, OperatorCost};

use crate::run::Host;

/// Of the calling thread's stack, for all plugins that are running on it together.
const MAX_STACK: usize = 256 << 10;

fn make() -> wasmtime::Result<Linker<Host>> {
    // These call into the runtime, and take as long as a hundred instructions.
    let costs = OperatorCost {
        MemoryGrow: 255,
        TableGrow: 255,
        MemoryInit: 100,
        DataDrop: 100,
        ElemDrop: 100,
        RefFunc: 100,
        TableCopy: 100,
        TableFill: 100,
        TableInit: 100,
        MemoryCopy: 20,
        MemoryFill: 20,
        ..OperatorCost::new()
    };
    let mut config = Config::new();
    config
        .operator_cost(costs)
        .consume_fuel(true)
        .max_wasm_stack(MAX_STACK)
        .wasm_backtrace_max_frames(None)
        .wasm_multi_memory(false)
        .wasm_memory64(false)
        .wasm_relaxed_simd(false);
    let mut linker = Linker::new(&Engine::new(&config)?);
    crate::abi::define_imports(&mut linker)?;
    Ok(linker)
}

pub(super) fn linker() -> Result<&'static Linker<Host>, &'static str> {
    static LINKER: OnceLock<Result<Linker<Host>, String>> = OnceLock::new();
    let made = LINKER.get_or_init(|| make().map_err(|error| format!("{error:#}")));
    made.as_ref().map_err(String::as_str)
}

pub(crate) fn engine() -> &'static Engine {
    linker().expect("made when a plugin was loaded").engine()
}
