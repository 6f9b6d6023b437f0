//! The plugins of one connection, and the application's calls to them.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use revquic::Connection;
use revquic::extension::{Extension, is_built_in_frame};

use crate::load::routine::{Anchor, Op, Routine};
use crate::run::Instances;
use crate::{ControlError, LoadError, Plugin, Value};

pub(crate) const MAX_PLUGINS: usize = 16;

/// One export of one plugin.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry {
    pub(crate) op: Op,
    pub(crate) anchor: Anchor,
    pub(crate) plugin: usize,
    pub(crate) export: usize,
}

#[derive(Default)]
pub(crate) struct Table {
    pub(crate) plugins: Vec<Plugin>,
    /// Sorted, so that the entries of a routine are together and in the order of their calls.
    pub(crate) entries: Vec<Entry>,
    /// Where the entries of each routine are.
    routines: [Range<usize>; Routine::Log as usize + 1],
    /// The built-in frame types that must be shown to us, each with the plugin that wants it.
    pub(crate) watched: Vec<(u64, usize)>,
}

impl Table {
    #[inline]
    pub(crate) fn find(&self, op: Op) -> Range<usize> {
        let Range { start, end } = self.routines[op.0 as usize];
        let of_routine = &self.entries[start..end];
        let first = of_routine.partition_point(|entry| entry.op.1 < op.1);
        let rest = of_routine[first..].iter();
        start + first..start + first + rest.take_while(|entry| entry.op.1 == op.1).count()
    }

    fn index_routines(&mut self) {
        self.entries.sort();
        for (routine, range) in self.routines.iter_mut().enumerate() {
            let before = |end| {
                self.entries
                    .partition_point(|entry| (entry.op.0 as usize) < end)
            };
            *range = before(routine)..before(routine + 1);
        }
    }

    fn add(&mut self, plugin: Plugin) {
        let (index, exports) = (self.plugins.len(), &plugin.0.exports);
        for (export, each) in exports.iter().enumerate() {
            let (Op(routine, id), anchor) = (each.op, each.anchor);
            let has_own = |id| {
                (exports.iter()).any(|other| (other.op, other.anchor) == (Op(routine, id), anchor))
            };
            let variants = variants(each.op, anchor).filter(|&id| !has_own(id));
            self.entries.extend(variants.chain([id]).map(|id| Entry {
                op: Op(routine, id),
                anchor,
                plugin: index,
                export,
            }));
            let sees_the_transport = match routine {
                Routine::Log => plugin.0.options.log_frames,
                _ if routine.is_for_sending() => anchor != Anchor::Define,
                _ => routine.is_for_frames(),
            };
            if sees_the_transport && is_built_in_frame(id) {
                let kinds = self::variants(each.op, anchor).chain([id]);
                let family = |kind| if kind & !7 == 8 { 8 } else { kind };
                self.watched.extend(kinds.map(|kind| (family(kind), index)));
            }
        }
        self.plugins.push(plugin);
        self.index_routines();
        self.watched.sort();
        self.watched.dedup();
    }

    fn check_claims(&self) -> Result<(), LoadError> {
        let mut owners = HashMap::new();
        for entry in self.entries.iter().filter(|e| e.anchor == Anchor::Define) {
            let Some(subject) = entry.op.claim() else {
                continue;
            };
            let first = *owners.entry(subject.clone()).or_insert(entry.plugin);
            if first != entry.plugin {
                let mut both = [first, entry.plugin];
                both.sort();
                let plugins = both.map(|index| self.plugins[index].name().into());
                return Err(LoadError::Clash { plugins, subject });
            }
        }
        Ok(())
    }
}

/// The other frame types that a routine serves: ACK and STREAM keep flags in their types.
fn variants(Op(routine, id): Op, anchor: Anchor) -> Range<u64> {
    let reads_the_wire = routine == Routine::Parse && anchor == Anchor::Define;
    match id {
        _ if !routine.is_for_frames() || reads_the_wire => 0..0,
        0x02 => 0x03..0x04,
        0x08 => 0x09..0x10,
        _ => 0..0,
    }
}

/// Plugins that can share a connection. Clones are cheap.
#[derive(Clone)]
pub struct Plugins(pub(crate) Arc<Table>);

impl Plugins {
    /// Joins up to 16 plugins, unless two define the same frame, parameter or control call. They
    /// are started, and their hooks are called, in this order.
    pub fn new(plugins: impl IntoIterator<Item = Plugin>) -> Result<Self, LoadError> {
        let mut table = Table::default();
        for plugin in plugins {
            if table.plugins.len() == MAX_PLUGINS {
                return Err(LoadError::TooMany);
            }
            table.add(plugin);
        }
        table.check_claims()?;
        Ok(Self(Arc::new(table)))
    }

    /// Their instances for one new connection: return this from the closure given to
    /// [`ConfigBuilder::extension`](revquic::ConfigBuilder::extension).
    pub fn extension(&self) -> Box<dyn Extension> {
        Box::new(Instances::new(self.0.clone()))
    }

    /// Adds them to a running connection, beside any that it has. That is too late for transport
    /// parameters. After an error the connection goes on without them.
    pub fn attach(&self, conn: &mut Connection, now: Instant) -> Result<(), LoadError> {
        let joined = conn.with_extension(now, |instances: &mut Instances, cx| {
            let all = instances.table().plugins.iter().chain(&self.0.plugins);
            let Self(table) = Self::new(all.cloned())?;
            instances.grow(table, cx).map_err(LoadError::Start)
        });
        joined.unwrap_or_else(|| {
            (conn.add_extension(self.extension(), now)).map_err(LoadError::Start)
        })
    }
}

impl fmt::Debug for Plugins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.0.plugins).finish()
    }
}

/// Calls the routine `plugin_control_<id>` of a connection's plugins, and returns its outputs.
/// Call [`send`](Connection::send) afterwards.
///
/// ```
/// # use revquic_plugins::{ControlError, Value, control};
/// /// The last round trip that the path probe plugin has measured.
/// fn latency(conn: &mut revquic::Connection) -> Result<Option<std::time::Duration>, ControlError> {
///     let outputs = control(conn, 0x21, &[], std::time::Instant::now())?;
///     Ok(outputs.first().and_then(|&value| value.try_into().ok()))
/// }
/// ```
pub fn control(
    conn: &mut Connection,
    id: u64,
    inputs: &[Value],
    now: Instant,
) -> Result<Vec<Value>, ControlError> {
    conn.with_extension(now, |instances: &mut Instances, cx| {
        instances.control(cx, id, inputs)
    })
    .unwrap_or(Err(ControlError::Unavailable))
}
