//! Write a protocol plugin for revquic, or for another Core QUIC host, in safe Rust.
//!
//! A plugin is a `cdylib` built for `wasm32-unknown-unknown`. Its state is a type with a method for
//! each routine, and each connection has its own.
//!
//! ```
//! use revquic_plugin_sdk::{Host, Result, routines};
//!
//! #[derive(Default)]
//! struct Pings(u64);
//!
//! routines!(Pings: init, after_process_frame_1);
//!
//! impl Pings {
//!     fn init(&mut self, host: &mut Host) -> Result {
//!         host.enable();
//!         Ok(())
//!     }
//!
//!     fn after_process_frame_1(&mut self, host: &mut Host) -> Result {
//!         self.0 += 1;
//!         host.print(&format!("PING number {}", self.0));
//!         Ok(())
//!     }
//! }
//! ```
//!
//! | Routine | Inputs | Output |
//! |---|---|---|
//! | `init` | | |
//! | `write_transport_parameter_ID` | [`Bytes`] for its ID, length and value | |
//! | `decode_transport_parameter_ID` | `Bytes` of its value | |
//! | `should_send_frame_TYPE` | packet type, space, closing, bytes left (`usize`), time | `bool` |
//! | `prepare_frame_TYPE` | space, bytes left | [`Frame`](quic::Frame) |
//! | `wire_len_TYPE` | frame | `usize` |
//! | `write_frame_TYPE` | frame, `Bytes` for its type and fields | |
//! | `on_frame_reserved_TYPE` | frame | |
//! | `notify_frame_TYPE` | frame, whether it was lost | |
//! | `parse_frame_TYPE` | `Bytes` after the type, packet type | frame |
//! | `process_frame_TYPE` | frame, header, path, space, time | |
//! | `log_frame_TYPE` | frame, `Bytes` for a description | |
//! | `on_plugin_timeout_N` | | |
//! | `plugin_control_N` | the caller's | any |
//!
//! Numbers are hexadecimal. With `before_` or `after_` in front, a routine is a hook: it runs
//! beside the definition, and can change nothing but the plugin's own state.

mod host;
mod sys;
mod value;

use std::fmt;

pub use host::{File, Host};
pub use pluginop_common::{Bytes, PluginVal as Value, quic};
pub use unix_time::Instant as UnixInstant;
pub use value::Datum;

/// What routines and the host's functions return.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// Why a routine, or a function of the host, did not succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The host does not allow it, and has told the application why.
    Refused,
    /// There is no such value, input or control call.
    Absent,
    /// The routine failed.
    Failed,
    /// A value has another type than expected, or bytes end too soon.
    Malformed,
    /// From `prepare_frame`: hold the rest of the packet back. Set a timer to go on.
    Suspend,
}

impl Error {
    fn code(self) -> i64 {
        match self {
            Self::Refused => -1,
            Self::Absent => -2,
            Self::Failed => -3,
            Self::Malformed => -4,
            Self::Suspend => -1000,
        }
    }

    #[inline]
    fn check(code: i64) -> Result<usize> {
        match code {
            0.. => Ok(code as usize),
            -1 => Err(Self::Refused),
            -2 => Err(Self::Absent),
            _ => Err(Self::Failed),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// A frame of a new type. The host only hands it back, so `tag` can be anything that lets the
/// plugin find the frame's fields.
pub fn extension_frame(frame_type: u64, tag: u64) -> quic::Frame {
    quic::Frame::Extension(quic::ExtensionFrame { frame_type, tag })
}

/// The length of a variable-length integer of QUIC.
pub const fn varint_len(value: u64) -> usize {
    match value {
        0..0x40 => 1,
        0x40..0x4000 => 2,
        0x4000..0x4000_0000 => 4,
        _ => 8,
    }
}

#[doc(hidden)]
#[inline]
pub fn run(routine: impl FnOnce(&mut Host) -> Result) -> i64 {
    routine(&mut Host(())).map_or_else(Error::code, |()| 0)
}

/// Exports methods of a `Default` type as the routines of the same names.
#[macro_export]
macro_rules! routines {
    ($state:ty: $($routine:ident),+ $(,)?) => {
        const _: () = {
            ::std::thread_local!(static STATE: ::std::cell::RefCell<$state> = Default::default());
            $(
                #[unsafe(no_mangle)]
                extern "C" fn $routine(_: u32) -> i64 {
                    $crate::run(|host| STATE.with_borrow_mut(|state| state.$routine(host)))
                }
            )+
        };
    };
}
