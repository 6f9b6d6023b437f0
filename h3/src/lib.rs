//! HTTP/3 (RFC 9114) and QPACK (RFC 9204) over [`revquic`], with priorities (RFC 9218), extended
//! CONNECT (RFC 9220) and HTTP datagrams (RFC 9297).
//!
//! Like the transport, this crate does no I/O and reads no clock. Make one [`Connection`] for each
//! [`revquic::Connection`], and call [`Connection::poll`] whenever the transport has received
//! something or its timer has fired. Bodies are read where they were decrypted.
//!
//! A client that fetches one page:
//!
//! ```
//! use std::time::Instant;
//! use revquic_h3::{Connection, Event, Field};
//!
//! /// Returns true once the page is complete.
//! fn drive(
//!     h3: &mut Connection,
//!     quic: &mut revquic::Connection,
//!     bufs: &mut revquic::AppRecvBufMap,
//!     page: &mut Vec<u8>,
//! ) -> Result<bool, Box<dyn std::error::Error>> {
//!     while let Some(event) = h3.poll(quic, bufs, Instant::now()) {
//!         match event {
//!             Event::RequestsAvailable => {
//!                 let request = [
//!                     Field::new(":method", "GET"),
//!                     Field::new(":scheme", "https"),
//!                     Field::new(":authority", "example.com"),
//!                     Field::new(":path", "/"),
//!                 ];
//!                 h3.send_request(quic, &request, true)?;
//!             }
//!             Event::Response { headers, .. } => println!("{:?}", headers.status()),
//!             Event::Body(stream) => loop {
//!                 let data = h3.body_peek(quic, stream, bufs)?;
//!                 if data.is_empty() {
//!                     break;
//!                 }
//!                 page.extend_from_slice(data);
//!                 h3.body_consumed(quic, stream, data.len(), bufs)?;
//!             },
//!             Event::End(_) => return Ok(true),
//!             Event::Reset { error, .. } => return Err(error.into()),
//!             Event::Transport(revquic::Event::Closed(why)) => return Err(why.to_string().into()),
//!             _ => {}
//!         }
//!     }
//!     Ok(false)
//! }
//! ```
//!
//! The crate's `examples` folder has a whole client and server over UDP.

mod config;
mod connection;
mod control;
mod error;
mod event;
mod field;
mod frame;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod incoming;
mod message;
mod outgoing;
mod priority;
#[doc(hidden)]
pub mod qpack;
mod request;
mod stream;
mod words;

pub use config::{Config, Settings};
pub use connection::Connection;
pub use error::{ConnectionError, Error, ErrorCode, StreamError};
pub use event::Event;
pub use field::{Field, Fields, Headers};
pub use message::Malformed;
pub use priority::Priority;

/// The protocol name to give the transport's configuration.
pub const ALPN: &[u8] = b"h3";
