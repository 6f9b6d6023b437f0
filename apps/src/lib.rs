//! The programs `revquic-client` and `revquic-server`, and the parts of them that other
//! programs can reuse: UDP sockets and an event loop ([`net`]), a folder that paths cannot
//! leave ([`root`]) and reusable read buffers ([`chunks`]).

mod body;
pub mod chunks;
pub mod client;
pub mod env;
mod failure;
mod heap;
pub mod net;
mod offload;
mod plugins;
pub mod root;
pub mod server;
mod text;
mod tuning;
mod units;

pub use failure::Failure;
