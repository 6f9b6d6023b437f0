//! Forward-secure, replay-proof 0-RTT for revquic.
//!
//! A client that holds only a server's public [`KeyRecord`] sends its request in the first flight.
//! The server erases the part of its key that opens that flight before it reads it, so neither a
//! replay nor a later theft of the key gets anywhere. The scheme is the Bloom-filter KEM of
//! Derler et al., as Dallmeier et al. used it in "Forward-Secure 0-RTT Goes Live".
//!
//! **This code and its binding to QUIC have had no outside review.** `docs/fs0rtt.md` says what is
//! and is not guaranteed.
//!
//! ```
//! use std::time::{Duration, Instant, SystemTime};
//! use revquic::*;
//! use revquic_fs0rtt::{Client, Options, Server, Verdict};
//!
//! let identity = Identity::self_signed(&["localhost"])?;
//! let trust = identity.trust();
//! let keys = Server::start(Options::default().capacity(100))?;
//! let server = Config::server(identity, &[b"demo"]).early_key_store(keys.clone()).build()?;
//! let client = Config::client(trust, &[b"demo"]).early_key_client(Client::new()).build()?;
//!
//! // A client gets this from `Connection::key_record` after any handshake, or from a file.
//! assert!(keys.wait_for_key(Duration::from_secs(600)));
//! let record = server.key_record("localhost", b"demo", Version::V1)?;
//!
//! let path = Addrs::new("127.0.0.1:50000".parse()?, "127.0.0.1:4433".parse()?);
//! let now = Instant::now();
//! let mut client = connect_early(&client, "localhost", path, &record, None, now)?;
//! let id = client.stream_open(StreamKind::Bidi)?;
//! client.stream_send(id, b"hello", true)?;
//!
//! let mut server = Endpoint::new(server, now, SystemTime::now());
//! let (mut bufs, mut datagram) = (AppRecvBufMap::default(), [0; 1500]);
//! while let Some(sent) = client.send(&mut datagram, now)? {
//!     server.recv(&mut datagram[..sent.len], &mut bufs, RecvInfo::new(sent.path.reversed()), now);
//! }
//! let handle = server.handles().next().unwrap();
//! let conn = server.get_mut(handle).unwrap();
//! assert_eq!(conn.stream_peek(id, &bufs)?.data, b"hello");
//! assert_eq!(conn.early_key_verdict(), Some(Verdict::Accepted));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A real server also calls [`Endpoint::defer_early_keys`](revquic::Endpoint::defer_early_keys),
//! which moves the pairings off its packet thread.

mod budget;
mod client;
mod comb;
mod curve;
mod kem;
mod key;
mod keygen;
mod options;
mod rotation;
mod server;
mod size;
mod slots;
mod system;
#[cfg(feature = "testing")]
#[doc(hidden)]
pub mod testing;

pub use client::Client;
pub use kem::CIPHERTEXT_LEN;
pub use options::{Options, StartError};
pub use revquic::early_key::{KeyRecord, RecordError, Verdict};
pub use rotation::Notice;
pub use server::{Server, Status};
pub use size::Size;

/// No lock here guards a state that a panic could leave unsafe: secrets are erased first.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
