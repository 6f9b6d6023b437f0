//! What can be known of a module without running it.

use revquic::extension::{is_built_in_frame, may_send_frame, may_send_parameter};
use wasmtime::{ExternType, FuncType, Module, ModuleExport, ValType};

use super::routine::{self, Anchor, Export, Op, Routine};
use crate::Permission;
use crate::abi::{IMPORTS, is_service};

const MAX_ROUTINES: usize = 256;

pub(super) struct Findings {
    pub(super) memory: ModuleExport,
    pub(super) exports: Vec<Export>,
    /// Each with the import or export that needs it.
    pub(super) needs: Vec<(Permission, String)>,
}

/// Names the usual mix-ups.
pub(super) fn problem_with_file(bytes: &[u8]) -> Option<&'static str> {
    let text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    Some(match (bytes, text.trim_ascii_start()) {
        ([0, b'a', b's', b'm', 1, 0, 0, 0, ..], _) => return None,
        ([0, b'a', b's', b'm', _, _, 1, 0, ..], _) => "is a component, and not a core module",
        ([0, b'a', b's', b'm', ..], _) => "has a damaged WebAssembly header",
        ([], _) => "is empty",
        ([0x7f, b'E', b'L', b'F', ..], _) => {
            "is native code; build it with --target wasm32-unknown-unknown"
        }
        ([0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..], _) => "is compressed; unpack it first",
        (_, [b'(', ..] | [b';', b';', ..]) => "is WebAssembly text; assemble it first",
        _ => "is not WebAssembly",
    })
}

pub(super) fn inspect(module: &Module) -> Result<Findings, String> {
    let mut needs = Vec::new();
    for import in module.imports() {
        let (from, name) = (import.module(), import.name());
        let stem = name.strip_suffix("_from_plugin").filter(|_| from == "env");
        let known = IMPORTS.iter().find(|known| Some(known.0) == stem);
        let lacking = || format!("imports {from}.{name}, which this host does not have");
        let permission = known.ok_or_else(lacking)?.1;
        needs.extend(permission.map(|permission| (permission, name.to_owned())));
    }
    let exports = routines(module)?;
    for Export { op, anchor, .. } in &exports {
        if *anchor == Anchor::Define && op.0 >= Routine::WriteParameter && op.0 != Routine::Log {
            needs.push((Permission::Frames, op.to_string()));
        }
        if let Some(problem) = problem_with_routine(*op, *anchor, &exports) {
            return Err(format!("exports {op}, but {problem}"));
        }
    }
    if module.resources_required().num_tables > 1 {
        return Err("has more than one table".into());
    }
    let is_memory = matches!(module.get_export("memory"), Some(ExternType::Memory(_)));
    let memory = module.get_export_index("memory").filter(|_| is_memory);
    Ok(Findings {
        memory: memory.ok_or("does not export its memory as `memory`")?,
        exports,
        needs,
    })
}

fn routines(module: &Module) -> Result<Vec<Export>, String> {
    let signature = FuncType::new(module.engine(), [ValType::I32], [ValType::I64]);
    let mut found = Vec::<Export>::new();
    for export in module.exports() {
        let name = export.name();
        let refusal = |problem: &str| format!("exports {name}, which {problem}");
        let Some((op, anchor)) = routine::parse(name).map_err(refusal)? else {
            continue;
        };
        let fits = (export.ty().func()).is_some_and(|ty| FuncType::eq(ty, &signature));
        let index = module.get_export_index(name).filter(|_| fits);
        let index = index.ok_or_else(|| refusal("is not a function from i32 to i64"))?;
        if (found.iter()).any(|other| (other.op, other.anchor) == (op, anchor)) {
            return Err(refusal("repeats another of its routines"));
        }
        if found.len() == MAX_ROUTINES {
            return Err(format!("has more than {MAX_ROUTINES} routines"));
        }
        found.push(Export { op, anchor, index });
    }
    // Only these run before a plugin is enabled, and only a definition can enable it.
    match (found.iter()).any(|export| export.op.0.is_always_on() && export.anchor == Anchor::Define)
    {
        true => Ok(found),
        false => Err("exports no `init`, nor another routine that could enable it".into()),
    }
}

fn problem_with_routine(op: Op, anchor: Anchor, all: &[Export]) -> Option<&'static str> {
    let Op(routine, id) = op;
    let defines = |other| {
        (all.iter()).any(|export| (export.op, export.anchor) == (Op(other, id), Anchor::Define))
    };
    let is_defined = anchor == Anchor::Define;
    Some(match routine {
        Routine::WriteParameter if !may_send_parameter(id) => {
            "only the transport writes that parameter"
        }
        Routine::Control if is_service(id) => "that number is a service of the host",
        _ if !is_defined => return None,
        Routine::DecodeParameter if !may_send_parameter(id) => {
            "the transport decodes that parameter; a hook can see it"
        }
        _ if routine.is_for_sending() && !may_send_frame(id) => {
            "only the transport sends that frame; a hook can see it"
        }
        Routine::ShouldSend if !defines(Routine::Prepare) => "no prepare_frame for that type",
        Routine::Parse if !defines(Routine::Process) => "no process_frame for that type",
        Routine::Process if !is_built_in_frame(id) && !defines(Routine::Parse) => {
            "no parse_frame for that type"
        }
        _ => return None,
    })
}
