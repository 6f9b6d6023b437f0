//! The offload engine's RTL under Verilator, with what it takes to drive and to judge it.
//!
//! Being a test tool, it panics when the RTL hangs or breaks the rules of a bus.

pub mod board;
pub mod cores;
pub mod driver;
pub mod frame;
mod model;
pub mod oracle;
