//! The [offload](revquic::offload) backend for revquic's FPGA decryption engine.
//!
//! The device opens the 1-RTT packets of connections that use AES-128-GCM, and puts them into a
//! ring that only this process can see. Everything else still arrives at the socket, so keep
//! reading that as before. **The connections' receive keys leave the process.**
//!
//! ```no_run
//! use std::time::Instant;
//! use revquic::{Addrs, AppRecvBufMap, Config, Trust};
//! use revquic_fpga::Offload;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut offload = Offload::open("/dev/revquic0")?;
//! let config = Config::client(Trust::system()?, &[b"h3"]).offload(offload.backend()).build()?;
//! let path = Addrs::new("192.0.2.1:50000".parse()?, "192.0.2.2:443".parse()?);
//! let mut conn = revquic::connect(&config, "example.org", path, Instant::now())?;
//! let mut bufs = AppRecvBufMap::default();
//!
//! // Whenever `offload` polls as readable:
//! let now = Instant::now();
//! while offload.receive(|opened, _| _ = conn.recv_opened(opened, &mut bufs, now))? > 0 {}
//! # Ok(())
//! # }
//! ```
//!
//! Use one [`Offload`] for each thread that has connections. The device matches the local address
//! of a connection's path exactly, so that must not be a wildcard.

// The hidden modules are for the simulated board.
mod backend;
#[cfg(target_os = "linux")]
mod char_device;
#[doc(hidden)]
pub mod device;
mod entry;
#[doc(hidden)]
pub mod map;

pub use backend::Offload;
#[cfg(target_os = "linux")]
pub use char_device::MappedRing;
pub use entry::Entry;
