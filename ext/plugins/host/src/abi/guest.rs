//! The calling plugin, and checked access to its memory.

use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;
use wasmtime::{Caller, bail};

use crate::Permission;
use crate::permission::Permissions;
use crate::run::{Host, fuel};

/// Why an imported function did not succeed.
pub(super) enum Stop {
    /// The plugin has passed memory that it does not have, or nonsense. It is stopped.
    Trap(&'static str),
    /// It gets -1, and the application gets the reason.
    Refused(String),
    /// There is no such value or routine. It gets -2.
    Absent,
    /// The plugin that it called has returned an error. It gets -3.
    Failed,
}

impl Stop {
    #[cold]
    pub(super) fn refused(what: impl Into<String>) -> Self {
        Self::Refused(what.into())
    }
}

pub(super) struct Memory<'a> {
    bytes: &'a mut [u8],
    /// Fuel that this call has cost so far.
    pub(super) spent: u64,
}

impl Memory<'_> {
    #[inline]
    pub(super) fn bytes(&mut self, at: u32, len: u32) -> Result<&mut [u8], Stop> {
        let rest = self.bytes.get_mut(at as usize..);
        (rest.and_then(|rest| rest.get_mut(..len as usize))).ok_or(Stop::Trap(
            "it passed a pointer or a length beyond its memory",
        ))
    }

    #[inline]
    pub(super) fn decode<T: DeserializeOwned>(&mut self, at: u32, len: u32) -> Result<T, Stop> {
        postcard::from_bytes(self.bytes(at, len)?)
            .map_err(|_| Stop::Trap("it passed a malformed value"))
    }

    #[inline]
    pub(super) fn encode<T>(&mut self, at: u32, room: u32, value: &T) -> Result<i64, Stop>
    where
        T: Serialize + ?Sized,
    {
        let written = postcard::to_slice(value, self.bytes(at, room)?).map(|bytes| bytes.len());
        // What does not fit has cost as much as what fills the room.
        self.spent += 4 * *written.as_ref().unwrap_or(&(room as usize)) as u64;
        (written.map(|_| 0)).map_err(|_| Stop::refused("a result, as its buffer is too short"))
    }
}

pub(super) struct Guest<'a> {
    pub(super) memory: Memory<'a>,
    pub(super) host: &'a mut Host,
    pub(super) plugin: usize,
    pub(super) is_hook: bool,
    pub(super) inputs: Range<usize>,
}

impl Guest<'_> {
    #[inline]
    pub(super) fn permissions(&self) -> Permissions {
        self.host.plugin(self.plugin).options.permissions
    }

    pub(super) fn require(&self, permission: Permission, what: &str) -> Result<(), Stop> {
        match self.permissions().has(permission) {
            true => Ok(()),
            false => Err(lacking(permission, what)),
        }
    }

    /// Comes before anything that changes the connection.
    #[inline]
    pub(super) fn may_change(&self, what: &str) -> Result<(), Stop> {
        match self.is_hook {
            true => Err(Stop::refused(format!("{what}, in a hook"))),
            false => Ok(()),
        }
    }
}

#[cold]
pub(super) fn lacking(permission: Permission, what: &str) -> Stop {
    Stop::refused(format!("{what}, for lack of the permission `{permission}`"))
}

/// Runs an imported function for the plugin that has called it, and charges for it.
#[inline(always)]
pub(super) fn serve(
    caller: &mut Caller<'_, Host>,
    cost: u64,
    body: impl FnOnce(&mut Guest<'_>) -> Result<i64, Stop>,
) -> wasmtime::Result<i64> {
    const REFUSAL_COST: u64 = 1_000;
    let Some(top) = caller.data().stack.last().cloned() else {
        bail!("it called the host from outside a routine");
    };
    let memory = caller.data().instances[top.plugin].memory;
    let (bytes, host) = memory.data_and_store_mut(&mut *caller);
    let mut guest = Guest {
        memory: Memory { bytes, spent: cost },
        host,
        plugin: top.plugin,
        is_hook: top.is_hook,
        inputs: top.inputs,
    };
    let code = match body(&mut guest) {
        Ok(code) => code,
        Err(Stop::Trap(what)) => bail!("{what}"),
        Err(Stop::Refused(what)) => {
            guest.host.note_refusal(top.plugin, what);
            guest.memory.spent += REFUSAL_COST;
            -1
        }
        Err(Stop::Absent) => -2,
        Err(Stop::Failed) => -3,
    };
    let spent = guest.memory.spent;
    fuel::charge(caller, spent)?;
    Ok(code)
}
