//! What the host keeps for the plugins of one connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use revquic::extension::Slot;
use wasmtime::{ResourceLimiter, Store, bail};

use super::call::Activation;
use super::fuel::{self, Meter};
use super::instance::Instance;
use super::lend::Loan;
use super::tracked::Tracked;
use crate::Value;
use crate::abi::{Buffers, Clock, Timers};
use crate::load::Compiled;
use crate::set::Table;

const MAX_TABLE_ELEMENTS: usize = 10_000;
const MAX_LINES_PER_SECOND: u64 = 1000;
/// Each is printed once, and no more than these, as a peer may be able to cause them.
const MAX_PRINTED_REFUSALS: usize = 16;

/// A plugin's wish to be asked for frames of one type.
#[derive(Clone, Copy)]
pub(crate) struct FrameSlot {
    pub(crate) plugin: usize,
    pub(crate) kind: u64,
    pub(crate) slot: Slot,
    pub(crate) repeats: bool,
    pub(crate) ack_eliciting: bool,
}

pub(crate) struct Host {
    pub(crate) table: Arc<Table>,
    pub(crate) instances: Vec<Instance>,
    /// Tells this connection from the others of the process.
    pub(crate) serial: u64,
    pub(crate) connection: Loan,
    pub(crate) clock: Clock,
    pub(crate) timers: Timers,
    pub(crate) frame_slots: Vec<FrameSlot>,
    /// Each with the plugin that writes it.
    pub(crate) parameters: Vec<(u64, usize)>,
    pub(super) tracked: Tracked,
    pub(super) meter: Meter,
    /// The routines that are running, the innermost last.
    pub(crate) stack: Vec<Activation>,
    /// Their inputs and outputs.
    pub(crate) values: Vec<Value>,
    pub(crate) buffers: Buffers,
    /// The plugin that is being instantiated.
    pub(super) starting: usize,
    /// The last thing that a plugin was refused during this event.
    pub(super) refusal: Option<String>,
    printed_refusals: Vec<String>,
    /// A second, and the lines in it.
    printed: (u64, u64),
}

impl Host {
    pub(super) fn store(table: Arc<Table>) -> Store<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let host = Self {
            table,
            instances: Vec::new(),
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            connection: Loan::none(),
            clock: Clock::new(),
            timers: Timers::default(),
            frame_slots: Vec::new(),
            parameters: Vec::new(),
            tracked: Tracked::default(),
            meter: Meter::default(),
            stack: Vec::new(),
            values: Vec::new(),
            buffers: Buffers::default(),
            starting: 0,
            refusal: None,
            printed_refusals: Vec::new(),
            printed: (0, 0),
        };
        let mut store = Store::new(crate::load::engine(), host);
        store.limiter(|host| host);
        fuel::set(&mut store, fuel::TANK);
        store
    }

    #[inline]
    pub(super) fn begin_event(&mut self, now: Instant) {
        self.clock.now = now;
        self.stack.clear();
        self.refusal = None;
        self.forget_values();
    }

    #[inline]
    pub(super) fn forget_values(&mut self) {
        self.values.clear();
        self.buffers.clear();
    }

    /// Goes back to the plugins of an earlier table.
    pub(super) fn shrink(&mut self, table: Arc<Table>) {
        let count = table.plugins.len();
        self.instances.truncate(count);
        self.frame_slots.retain(|slot| slot.plugin < count);
        self.parameters.retain(|&(_, plugin)| plugin < count);
        self.timers.keep_plugins(count);
        self.table = table;
    }

    #[inline]
    pub(crate) fn plugin(&self, index: usize) -> &Compiled {
        &self.table.plugins[index].0
    }

    #[inline]
    pub(crate) fn is_enabled(&self, plugin: usize) -> bool {
        (self.instances.get(plugin)).is_some_and(|instance| instance.is_enabled)
    }

    pub(crate) fn print(&self, plugin: usize, line: &str) {
        let plugin = self.plugin(plugin);
        (plugin.options.printer)(&plugin.name, line);
    }

    /// Whether the connection may print another line in this second.
    pub(crate) fn may_print(&mut self, plugin: usize) -> bool {
        let second = self.clock.unix_now().secs();
        if self.printed.0 != second {
            self.printed = (second, 0);
        }
        self.printed.1 += 1;
        if self.printed.1 == MAX_LINES_PER_SECOND + 1 {
            self.print(
                plugin,
                "too many lines: the rest of this second's are dropped",
            );
        }
        self.printed.1 <= MAX_LINES_PER_SECOND
    }

    #[cold]
    pub(crate) fn note_refusal(&mut self, plugin: usize, reason: String) {
        let printed = &mut self.printed_refusals;
        if printed.len() < MAX_PRINTED_REFUSALS && !printed.contains(&reason) {
            printed.push(reason.clone());
            self.print(plugin, &format!("refused: {reason}"));
        }
        self.refusal = Some(reason);
    }
}

impl ResourceLimiter for Host {
    fn memory_growing(
        &mut self,
        _: usize,
        size: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let plugin = self.stack.last().map_or(self.starting, |top| top.plugin);
        let limit = self.plugin(plugin).options.max_memory;
        if size > limit {
            bail!("it wants {size} bytes of memory, and the limit is {limit}");
        }
        Ok(true)
    }

    fn table_growing(&mut self, _: usize, size: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        if size > MAX_TABLE_ELEMENTS {
            bail!("it wants a table of {size} elements, and the limit is {MAX_TABLE_ELEMENTS}");
        }
        Ok(true)
    }

    /// A store frees nothing, so instances that failed to attach count as well.
    fn instances(&self) -> usize {
        2 * crate::set::MAX_PLUGINS
    }
}
