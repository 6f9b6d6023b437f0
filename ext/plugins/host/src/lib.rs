//! Sandboxed WebAssembly plugins that extend a [`revquic`] connection, with no rebuild.
//!
//! The interface is that of Core QUIC, so a plugin built on `pluginop-wasm` runs unchanged, in
//! every wire format. A [`Plugin`] is compiled once; each connection gets its own instance.
//!
//! ```no_run
//! use revquic::{Config, Identity};
//! use revquic_plugins::{Permission, Plugin, Plugins};
//!
//! let padding = Plugin::builder().deny(Permission::Data).load_file("padding.wasm")?;
//! let logger = Plugin::builder().folder("logs").load_file("ack_logger.wasm")?;
//! let plugins = Plugins::new([padding, logger])?;
//!
//! let config = Config::server(Identity::self_signed(&["localhost"])?, &[b"demo"])
//!     .extension(move |_| Some(plugins.extension()))
//!     .build()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A plugin that traps, loops or outgrows its memory closes its own connection with
//! `INTERNAL_ERROR`. The application talks to a connection's plugins through [`control`].

mod abi;
mod error;
mod load;
mod permission;
mod run;
mod set;

pub use error::{ControlError, LoadError};
pub use load::{Plugin, PluginBuilder};
pub use permission::{Permission, UnknownPermission};
/// An input or output of a routine, as Core QUIC defines it.
pub use pluginop_common::PluginVal as Value;
pub use run::Instances;
pub use set::{Plugins, control};
