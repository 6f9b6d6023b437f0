//! An HTTP/3 server that greets every request. It writes its self-signed certificate to a file,
//! for clients to trust.
//!
//! ```text
//! cargo run -p revquic-h3 --example h3_server -- 127.0.0.1:4433 target/cert.pem
//! ```

mod udp;

use std::collections::HashMap;
use std::error::Error;
use std::net::UdpSocket;
use std::time::{Instant, SystemTime};

use revquic::{AppRecvBufMap, Config, Endpoint, Identity, StreamId};
use revquic_h3::{self as h3, Event, Field};

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [address, certificate] = &args[..] else {
        return Err("usage: h3_server ADDRESS:PORT CERTIFICATE_FILE".into());
    };
    let socket = UdpSocket::bind(address)?;
    let identity = Identity::self_signed(&["localhost"])?;
    std::fs::write(certificate, identity.certificate_pem())?;
    println!("listening on {}", socket.local_addr()?);

    let config = Config::server(identity, &[h3::ALPN]).build()?;
    let mut endpoint = Endpoint::new(config, Instant::now(), SystemTime::now());
    let mut bufs = AppRecvBufMap::default();
    let mut sessions = HashMap::new();
    loop {
        udp::wait(&socket, &mut endpoint, &mut bufs)?;
        while let Some(handle) = endpoint.poll_ready() {
            let Some(quic) = endpoint.get_mut(handle) else {
                continue;
            };
            let http = sessions
                .entry(handle)
                .or_insert_with(|| h3::Connection::new(&h3::Config::default()));
            let mut closed = false;
            while let Some(event) = http.poll(quic, &mut bufs, Instant::now()) {
                match event {
                    Event::Request {
                        stream, headers, ..
                    } => {
                        let head_only = headers.method() == Some(b"HEAD");
                        if let Err(error) = greet(http, quic, stream, head_only) {
                            eprintln!("stream {stream}: {error}");
                            http.cancel(quic, stream, h3::ErrorCode::INTERNAL_ERROR);
                        }
                    }
                    Event::Body(stream) => http.stop_reading(quic, stream),
                    Event::Writable(stream) => {
                        if let Err(error) = http.send_body(quic, stream, GREETING, true) {
                            eprintln!("stream {stream}: {error}");
                        }
                    }
                    Event::Transport(revquic::Event::Closed(_)) => closed = true,
                    _ => {}
                }
            }
            if closed {
                sessions.remove(&handle);
                endpoint.release(handle);
            }
        }
        udp::flush(&socket, &mut endpoint)?;
    }
}

/// Small enough to be taken whole or not at all. In the second case, `Writable` follows.
const GREETING: &[u8] = b"Hello over HTTP/3\n";

fn greet(
    http: &mut h3::Connection,
    quic: &mut revquic::Connection,
    stream: StreamId,
    head_only: bool,
) -> Result<(), h3::Error> {
    let response = [
        Field::new(":status", "200"),
        Field::new("content-type", "text/plain"),
    ];
    http.send_response(quic, stream, &response, head_only)?;
    if !head_only {
        let _all_or_nothing = http.send_body(quic, stream, GREETING, true)?;
    }
    Ok(())
}
