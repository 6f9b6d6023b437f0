//! Calling a routine at its three anchors.

use std::fmt::Display;
use std::ops::Range;

use revquic::TransportCode;
use revquic::extension::Error;
use wasmtime::{StoreContextMut, Trap, TypedFunc, format_err};

use super::Host;
use crate::Value;
use crate::load::routine::{Anchor, Op};
use crate::set::Entry;

pub(crate) type Cx<'a> = StoreContextMut<'a, Host>;

/// A routine that is running.
#[derive(Clone)]
pub(crate) struct Activation {
    pub(crate) plugin: usize,
    pub(crate) is_hook: bool,
    /// Among the host's values. Its outputs follow them.
    pub(crate) inputs: Range<usize>,
}

/// One call of a routine, with its inputs.
pub(crate) struct Call {
    op: Op,
    entries: Range<usize>,
    has_hooks: bool,
    inputs: Range<usize>,
    only: Option<usize>,
}

impl Call {
    #[inline(always)]
    pub(crate) fn new(cx: &mut Cx<'_>, op: Op, inputs: &[Value]) -> Self {
        let host = cx.data_mut();
        let (start, entries) = (host.values.len(), host.table.find(op));
        if !entries.is_empty() {
            // One by one, the compiler writes only the bytes that each value uses.
            host.values.reserve(inputs.len());
            for &input in inputs {
                host.values.push(input);
            }
        }
        Self {
            op,
            has_hooks: (host.table.entries[entries.clone()].iter())
                .any(|it| it.anchor != Anchor::Define),
            entries,
            inputs: start..host.values.len(),
            only: None,
        }
    }

    /// For a routine that each plugin has for itself.
    pub(super) fn within(mut self, plugin: usize) -> Self {
        self.only = Some(plugin);
        self
    }

    #[inline(always)]
    fn entry(&self, host: &Host, index: usize, anchor: Anchor) -> Option<Entry> {
        let entry = host.table.entries[index];
        let is_on = entry.anchor == anchor
            && self.only.is_none_or(|only| only == entry.plugin)
            && (self.op.0.is_always_on() || host.is_enabled(entry.plugin));
        is_on.then_some(entry)
    }

    #[inline(always)]
    fn definition(&self, host: &Host) -> Option<Entry> {
        if self.entries.len() == 1 {
            return self.entry(host, self.entries.start, Anchor::Define);
        }
        (self.entries.clone()).find_map(|index| self.entry(host, index, Anchor::Define))
    }

    /// The enabled plugin that defines it.
    #[inline]
    pub(crate) fn definer(&self, cx: &Cx<'_>) -> Option<usize> {
        self.definition(cx.data()).map(|entry| entry.plugin)
    }

    /// Runs the hooks and the definition, and returns the definition's code if there is one.
    #[inline]
    pub(crate) fn run(&self, cx: &mut Cx<'_>) -> Result<Option<i64>, Error> {
        self.hooks(cx, Anchor::Before)?;
        let code = self.define(cx)?;
        self.hooks(cx, Anchor::After)?;
        Ok(code)
    }

    /// Runs the hooks around something that the transport has done.
    pub(super) fn observe(&self, cx: &mut Cx<'_>) -> Result<(), Error> {
        self.hooks(cx, Anchor::Before)?;
        self.hooks(cx, Anchor::After)
    }

    #[inline(always)]
    pub(super) fn hooks(&self, cx: &mut Cx<'_>, anchor: Anchor) -> Result<(), Error> {
        match self.has_hooks {
            true => self.run_hooks(cx, anchor),
            false => Ok(()),
        }
    }

    fn run_hooks(&self, cx: &mut Cx<'_>, anchor: Anchor) -> Result<(), Error> {
        for index in self.entries.clone() {
            let Some(entry) = self.entry(cx.data(), index, anchor) else {
                continue;
            };
            // A plugin's state is borrowed while one of its routines runs.
            if cx
                .data()
                .stack
                .iter()
                .all(|each| each.plugin != entry.plugin)
            {
                let cursors = cx.data_mut().buffers.rewind();
                self.invoke(cx, entry)?;
                cx.data_mut().buffers.restore(&cursors);
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn define(&self, cx: &mut Cx<'_>) -> Result<Option<i64>, Error> {
        let entry = self.definition(cx.data());
        entry.map(|entry| self.invoke(cx, entry)).transpose()
    }

    fn invoke(&self, cx: &mut Cx<'_>, entry: Entry) -> Result<i64, Error> {
        let host = cx.data_mut();
        host.stack.push(Activation {
            plugin: entry.plugin,
            is_hook: entry.anchor != Anchor::Define,
            inputs: self.inputs.clone(),
        });
        let code = call_export(cx, entry);
        cx.data_mut().stack.pop();
        code.map_err(|error| match error.downcast::<Error>() {
            // That of a plugin which this one has called.
            Ok(inner) => inner,
            Err(error) => self.blame(
                cx.data(),
                entry,
                TransportCode::INTERNAL_ERROR,
                describe(&error),
            ),
        })
    }

    pub(crate) fn outputs<'a>(&self, cx: &'a Cx<'_>) -> &'a [Value] {
        &cx.data().values[self.inputs.end..]
    }

    /// The first output, which the routine must have given.
    #[inline]
    pub(super) fn output<T: TryFrom<Value>>(&self, cx: &Cx<'_>, what: &str) -> Result<T, Error> {
        let first = self.outputs(cx).first();
        (first.and_then(|&value| value.try_into().ok()))
            .ok_or_else(|| self.fault(cx, format_args!("it did not output {what}")))
    }

    /// Closes the connection with `error` if the routine returned anything but zero.
    #[inline]
    pub(super) fn require_success(
        &self,
        cx: &Cx<'_>,
        code: Option<i64>,
        error: TransportCode,
    ) -> Result<(), Error> {
        match code {
            None | Some(0) => Ok(()),
            Some(code) => Err(self.fault_with(cx, error, format_args!("it returned {code}"))),
        }
    }

    /// The defining plugin has broken a rule.
    pub(super) fn fault(&self, cx: &Cx<'_>, what: impl Display) -> Error {
        self.fault_with(cx, TransportCode::INTERNAL_ERROR, what)
    }

    #[cold]
    fn fault_with(&self, cx: &Cx<'_>, code: TransportCode, what: impl Display) -> Error {
        match self.definition(cx.data()) {
            Some(entry) => self.blame(cx.data(), entry, code, what),
            None => Error::new(code, format!("{}: {what}", self.op)),
        }
    }

    #[cold]
    fn blame(&self, host: &Host, entry: Entry, code: TransportCode, what: impl Display) -> Error {
        let (name, op) = (&host.plugin(entry.plugin).name, self.op);
        let anchor = ["before_", "", "after_"][entry.anchor as usize];
        let mut reason = format!("failed in {anchor}{op}: {what}");
        if let Some(refusal) = &host.refusal {
            reason += &format!(", after it was refused {refusal}");
        }
        host.print(entry.plugin, &reason);
        Error::new(code, format!("plugin {name} {reason}"))
    }
}

#[inline]
fn call_export(cx: &mut Cx<'_>, entry: Entry) -> wasmtime::Result<i64> {
    // They are taken out for the call, which needs the whole store. No plugin is entered twice.
    let mut functions = std::mem::take(&mut cx.data_mut().instances[entry.plugin].functions);
    // Core QUIC's SDK makes a reference of the argument, and never reads through it.
    let code = match &mut functions[entry.export] {
        Some(function) => function.call(&mut *cx, 8),
        slot => look_up(cx, entry).and_then(|function| slot.insert(function).call(&mut *cx, 8)),
    };
    cx.data_mut().instances[entry.plugin].functions = functions;
    code
}

#[cold]
fn look_up(cx: &mut Cx<'_>, entry: Entry) -> wasmtime::Result<TypedFunc<u32, i64>> {
    let handle = cx.data().instances[entry.plugin].handle;
    let index = cx.data().plugin(entry.plugin).exports[entry.export].index;
    let export = handle.get_module_export(&mut *cx, &index);
    let function = export.and_then(|export| export.into_func());
    (function.ok_or_else(|| format_err!("no such function"))?).typed(&*cx)
}

pub(super) fn describe(error: &wasmtime::Error) -> String {
    match error.downcast_ref::<Trap>() {
        Some(Trap::OutOfFuel) => "it ran out of fuel".into(),
        Some(Trap::UnreachableCodeReached) => "it panicked".into(),
        _ => error.root_cause().to_string(),
    }
}
