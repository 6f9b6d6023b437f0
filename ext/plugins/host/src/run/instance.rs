//! Making a plugin's instance for one connection.

use std::sync::atomic::{AtomicUsize, Ordering};

use revquic::extension::Error;
use wasmtime::{AsContextMut, Memory, TypedFunc, bail, format_err};

use super::Host;
use super::call::{Call, Cx, describe};
use crate::abi::OpenFile;
use crate::load::routine::{Op, Routine};
use crate::{Plugin, Plugins};

static LIVE: AtomicUsize = AtomicUsize::new(0);

/// A place among the instances of the process.
struct Seat;

impl Seat {
    fn take(limit: usize) -> wasmtime::Result<Self> {
        let (before, seat) = (LIVE.fetch_add(1, Ordering::Relaxed), Self);
        if before >= limit {
            bail!("the process has reached its limit of {limit} plugin instances");
        }
        Ok(seat)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        LIVE.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(crate) struct Instance {
    pub(super) handle: wasmtime::Instance,
    pub(crate) memory: Memory,
    /// By export, each looked up at its first call.
    pub(super) functions: Box<[Option<TypedFunc<u32, i64>>]>,
    pub(crate) is_enabled: bool,
    pub(crate) files: Vec<OpenFile>,
    _seat: Seat,
}

fn instantiate(cx: &mut Cx<'_>, plugin: &Plugin, limit: usize) -> wasmtime::Result<Instance> {
    let seat = Seat::take(limit)?;
    let handle = plugin.0.code.instantiate(&mut *cx)?;
    let memory = handle.get_module_export(&mut *cx, &plugin.0.memory);
    Ok(Instance {
        handle,
        memory: (memory.and_then(|export| export.into_memory()))
            .ok_or_else(|| format_err!("it has no memory"))?,
        functions: vec![None; plugin.0.exports.len()].into(),
        is_enabled: false,
        files: Vec::new(),
        _seat: seat,
    })
}

/// Shows at load what would make every connection fail before `init`.
pub(crate) fn try_instance(plugin: &Plugin) -> Result<(), String> {
    let alone = Plugins::new([plugin.clone()]).map_err(|error| error.to_string())?;
    let mut store = Host::store(alone.0);
    let made = instantiate(&mut store.as_context_mut(), plugin, usize::MAX);
    made.map(drop).map_err(|error| describe(&error))
}

/// Instantiates and initialises the plugins of the table that have no instance yet.
pub(super) fn start_new(cx: &mut Cx<'_>) -> Result<(), Error> {
    let table = cx.data().table.clone();
    let first = cx.data().instances.len();
    for (index, plugin) in table.plugins.iter().enumerate().skip(first) {
        cx.data_mut().starting = index;
        let instance =
            instantiate(cx, plugin, plugin.0.options.max_instances).map_err(|error| {
                let reason = format!("cannot start: {}", describe(&error));
                cx.data().print(index, &reason);
                Error::internal(format!("plugin {} {reason}", plugin.name()))
            })?;
        cx.data_mut().instances.push(instance);
        let call = Call::new(cx, Op(Routine::Init, 0), &[]).within(index);
        let code = call.run(cx)?;
        call.require_success(cx, code, revquic::TransportCode::INTERNAL_ERROR)?;
    }
    Ok(())
}
