//! The nineteen functions that a plugin can import.

mod buffers;
mod fields;
mod files;
pub(crate) mod frames;
mod guest;
mod registry;
mod services;
mod time;

use pluginop_common::quic::{ConnectionField, RecoveryField};
use wasmtime::{AsContextMut, Caller, Linker, Result};

pub(crate) use buffers::Buffers;
pub(crate) use files::{Folder, OpenFile};
use guest::{Guest, Stop, serve};
pub(crate) use services::{Services, is_service};
pub(crate) use time::{Clock, Timers};

use crate::error::printable;
use crate::load::routine::{Op, Routine};
use crate::run::Host;
use crate::run::call::Call;
use crate::{Permission, Value};

/// Of one routine: its inputs, and its outputs.
const MAX_VALUES: usize = 64;
/// Plugins that are calling one another.
const MAX_DEPTH: usize = 4;

/// Fuel for the host's work, beside that for the bytes moved.
mod cost {
    pub(super) const CALL: u64 = 50;
    pub(super) const FIELD: u64 = 300;
    pub(super) const SERVICE: u64 = 3_000;
    pub(super) const PRINT: u64 = 500;
    pub(super) const NOTE: u64 = 10_000;
    pub(super) const FILE: u64 = 500_000;
}

/// Their names without `_from_plugin`, each with the permission that importing it takes.
pub(crate) const IMPORTS: [(&str, Option<Permission>); 19] = [
    ("get_input", None),
    ("get_inputs", None),
    ("save_output", None),
    ("save_outputs", None),
    ("get_bytes", None),
    ("put_bytes", None),
    ("enable", None),
    ("get_unix_instant", None),
    ("register", Some(Permission::Frames)),
    ("get_connection", Some(Permission::Read)),
    ("get_recovery", Some(Permission::Read)),
    ("set_connection", Some(Permission::Write)),
    ("set_recovery", Some(Permission::Write)),
    ("set_timer", Some(Permission::Timers)),
    ("cancel_timer", Some(Permission::Timers)),
    ("poctl", Some(Permission::Calls)),
    ("print", Some(Permission::Print)),
    ("create_file", Some(Permission::Files)),
    ("write_file", Some(Permission::Files)),
];

pub(crate) fn define_imports(linker: &mut Linker<Host>) -> Result<()> {
    macro_rules! import {
        ($name:ident($guest:ident $(, $arg:ident: $type:ty)*), $cost:expr, $body:expr $(, $map:expr)?) => {
            linker.func_wrap(
                "env",
                concat!(stringify!($name), "_from_plugin"),
                |mut caller: Caller<'_, Host> $(, $arg: $type)*| {
                    serve(&mut caller, $cost, |$guest| $body)$(.map($map))?
                },
            )?;
        };
    }

    import!(get_input(guest, index: u32, out: u32, room: u32), cost::CALL, {
        let index = guest.inputs.clone().nth(index as usize).ok_or(Stop::Absent)?;
        guest.memory.encode(out, room, &guest.host.values[index])
    });
    import!(get_inputs(guest, out: u32, room: u32), cost::FIELD, {
        (guest.memory).encode(out, room, &guest.host.values[guest.inputs.clone()])
    });
    import!(save_output(guest, at: u32, len: u32), cost::CALL, {
        let value = guest.memory.decode(at, len)?;
        save(guest, &[value])
    });
    import!(save_outputs(guest, at: u32, len: u32), cost::FIELD, {
        let values = values(guest, at, len)?;
        save(guest, &values)
    });
    import!(get_bytes(guest, tag: u64, len: u64, out: u32, room: u32), cost::CALL, {
        buffers::get(guest, tag, len, out, room)
    });
    import!(put_bytes(guest, tag: u64, at: u32, len: u32), cost::CALL, {
        buffers::put(guest, tag, at, len)
    });
    import!(enable(guest), cost::CALL, registry::enable(guest), drop);
    import!(register(guest, at: u32, len: u32), cost::FIELD, {
        let registration = guest.memory.decode(at, len)?;
        registry::register(guest, registration)
    });

    import!(get_connection(guest, at: u32, len: u32, out: u32, room: u32), cost::FIELD, {
        let field: ConnectionField = guest.memory.decode(at, len)?;
        let value = fields::connection(guest, field)?;
        guest.memory.encode(out, room, &value)
    });
    import!(get_recovery(guest, at: u32, len: u32, out: u32, room: u32), cost::FIELD, {
        let field: RecoveryField = guest.memory.decode(at, len)?;
        let value = fields::recovery(guest, field)?;
        guest.memory.encode(out, room, &value)
    });
    import!(set_connection(guest, at: u32, len: u32, value: u32, size: u32), cost::FIELD, {
        let (field, value) = (guest.memory.decode(at, len)?, guest.memory.decode(value, size)?);
        fields::set_connection(guest, field, value)
    });
    import!(set_recovery(guest, at: u32, len: u32, value: u32, size: u32), cost::FIELD, {
        let (field, value) = (guest.memory.decode(at, len)?, guest.memory.decode(value, size)?);
        fields::set_recovery(guest, field, value)
    });

    import!(get_unix_instant(guest, out: u32, room: u32), cost::CALL, {
        guest.memory.encode(out, room, &guest.host.clock.unix_now())
    });
    import!(set_timer(guest, at: u32, len: u32, id: u64, routine: u64), cost::FIELD, {
        let when = guest.memory.decode(at, len)?;
        time::set_timer(guest, when, id, routine)
    });
    import!(cancel_timer(guest, id: u64), cost::FIELD, time::cancel_timer(guest, id));

    import!(print(guest, at: u32, len: u32), cost::PRINT, {
        let text = guest.memory.bytes(at, len)?;
        if guest.host.may_print(guest.plugin) {
            guest.host.print(guest.plugin, &printable(text));
        }
        Ok(0)
    }, drop);
    import!(create_file(guest, at: u32, len: u32), cost::FILE, files::create(guest, at, len));
    import!(write_file(guest, file: i64, at: u32, len: u32), cost::FIELD, {
        files::write(guest, file, at, len)
    });
    linker.func_wrap("env", "poctl_from_plugin", control)?;
    Ok(())
}

fn values(guest: &mut Guest<'_>, at: u32, len: u32) -> Result<Vec<Value>, Stop> {
    // The count comes first, and is checked first, as a value is far larger than its encoding.
    if guest.memory.decode::<u64>(at, len)? > MAX_VALUES as u64 {
        return Err(Stop::refused(format!("more than {MAX_VALUES} values")));
    }
    let values: Vec<Value> = guest.memory.decode(at, len)?;
    guest.memory.spent += cost::CALL * values.len() as u64;
    Ok(values)
}

#[inline(always)]
fn save(guest: &mut Guest<'_>, outputs: &[Value]) -> Result<i64, Stop> {
    guest.may_change("an output")?;
    let values = &mut guest.host.values;
    if values.len() - guest.inputs.end + outputs.len() > MAX_VALUES {
        return Err(Stop::refused(format!("more than {MAX_VALUES} outputs")));
    }
    for &output in outputs {
        values.push(output);
    }
    Ok(0)
}

/// A call to another plugin, or to a service of the host.
fn control(
    mut caller: Caller<'_, Host>,
    id: u64,
    at: u32,
    len: u32,
    out: u32,
    room: u32,
) -> Result<i64> {
    let mut inputs = None;
    let code = serve(&mut caller, cost::SERVICE, |guest| {
        let values = values(guest, at, len)?;
        if is_service(id) {
            let outputs = services::call(guest, id, &values)?;
            return guest.memory.encode(out, room, &outputs);
        }
        guest.may_change("a call to a plugin")?;
        buffers::check_passed(guest, &values)?;
        if guest.host.stack.len() == MAX_DEPTH {
            return Err(Stop::refused(format!("calls more than {MAX_DEPTH} deep")));
        }
        inputs = Some(values);
        Ok(0)
    })?;
    let Some(inputs) = inputs else {
        return Ok(code);
    };

    let cx = &mut caller.as_context_mut();
    let mark = cx.data().values.len();
    let call = Call::new(cx, Op(Routine::Control, id), &inputs);
    let is_running = |plugin| cx.data().stack.iter().any(|each| each.plugin == plugin);
    let outcome = match call.definer(cx).map(is_running) {
        None => Err(Stop::Absent),
        Some(true) => Err(Stop::refused("a call to a plugin that is running")),
        Some(false) => match call.run(cx)? {
            Some(0) => Ok(call.outputs(cx).to_vec()),
            _ => Err(Stop::Failed),
        },
    };
    cx.data_mut().values.truncate(mark);
    serve(&mut caller, cost::CALL, |guest| {
        guest.memory.encode(out, room, &outcome?)
    })
}
