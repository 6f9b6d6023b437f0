//! An HTTP/3 [`Client`] and [`Server`] on the types of `http`, `http-body` and `tower`.
//!
//! Both run on this crate's connections, whose [`Config`](crate::Config) must name [`ALPN`]. Bodies
//! stream in both directions at once, under flow control, and may end with trailers.
//!
//! An upload, and a server that counts its bytes:
//!
//! ```
//! use revquic_tokio::http3::http::{Request, Response};
//! use revquic_tokio::http3::{ALPN, Body, Client, Server};
//! use revquic_tokio::{Config, Connector, Identity, Listener};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let identity = Identity::self_signed(&["localhost"])?;
//!     let trust = identity.trust();
//!
//!     let config = Config::server(identity, &[ALPN]).build()?;
//!     let listener = Listener::bind("127.0.0.1:0".parse()?, config)?;
//!     let addr = listener.local_addr();
//!     // `Server::new` takes an axum router, or any other tower service.
//!     let server = Server::from_fn(|mut request| async move {
//!         let mut len = 0;
//!         while let Some(chunk) = request.body_mut().read_chunk().await? {
//!             len += chunk.len();
//!         }
//!         Ok(Response::new(Body::from(format!("{len} bytes"))))
//!     });
//!     tokio::spawn(server.serve(listener));
//!
//!     let connector = Connector::new(Config::client(trust, &[ALPN]).build()?)?;
//!     let client = Client::new(connector.connect(addr, "localhost").await?)?;
//!     // `Body::from_file` streams a file.
//!     let request = Request::put("https://localhost/upload").body(Body::from(vec![7; 100_000]))?;
//!     let mut response = client.send(request).await?;
//!     assert_eq!(response.status(), 200);
//!     assert_eq!(response.body_mut().read_to_end(1024).await?, b"100000 bytes");
//!     client.shutdown().await?;
//!     Ok(())
//! }
//! ```

mod body;
mod client;
mod error;
mod fields;
mod incoming;
mod outgoing;
mod server;
mod session;

pub use body::Body;
pub use client::{Client, ResponseFuture};
pub use error::{BoxError, Error};
pub use fields::Protocol;
pub use revquic_h3::{ALPN, Config, ErrorCode, Malformed, StreamError};
pub use server::Server;
pub(crate) use session::Session;
pub use {http, http_body};
