//! An echo server and its client, over UDP on loopback.
//!
//!     cargo run --example echo -- "some text"

mod udp;

use std::time::Instant;

use revquic::{
    Addrs, AppCode, AppRecvBufMap, Config, Connection, Event, Identity, StreamId, StreamKind,
};
use udp::{Error, Peer};

type Result<T = ()> = std::result::Result<T, Error>;

const ALPN: &[&[u8]] = &[b"echo"];

fn main() -> Result {
    let text = std::env::args().nth(1).unwrap_or_else(|| "hello".into());
    let identity = Identity::self_signed(&["localhost"])?;
    let trust = identity.trust();

    let mut server = Peer::bind(Config::server(identity, ALPN).build()?)?;
    let mut client = Peer::bind(Config::client(trust, ALPN).build()?)?;
    let path = Addrs::new(client.socket.local_addr()?, server.socket.local_addr()?);
    std::thread::spawn(move || serve(&mut server).unwrap_or_else(|e| eprintln!("server: {e}")));

    let handle = client.endpoint.connect("localhost", path, Instant::now())?;
    let mut unsent = text.as_bytes();
    loop {
        client.turn()?;
        let conn = &mut client.endpoint[handle];
        while let Some(event) = conn.poll_event() {
            let writable = match event {
                Event::Connected => conn.stream_open(StreamKind::Bidi)?,
                Event::Writable(id) => id,
                Event::Readable(id) => {
                    // Nothing is consumed, so the whole answer ends up in one slice.
                    conn.stream_want(id, text.len() + 1)?;
                    let peek = conn.stream_peek(id, &client.bufs)?;
                    if peek.fin {
                        println!("{}: {}", conn.version(), String::from_utf8_lossy(peek.data));
                        conn.close(AppCode::new(0), b"done", Instant::now());
                        // This turn sends the close.
                        return client.turn();
                    }
                    continue;
                }
                Event::Closed(reason) => return Err(reason.into()),
                _ => continue,
            };
            unsent = &unsent[conn.stream_send(writable, unsent, true)?.len..];
        }
    }
}

fn serve(server: &mut Peer) -> Result {
    loop {
        server.turn()?;
        while let Some((handle, event)) = server.endpoint.poll_event() {
            match (event, server.endpoint.get_mut(handle)) {
                (Event::Readable(id) | Event::Writable(id), Some(conn)) => {
                    if let Err(error) = echo(conn, id, &mut server.bufs) {
                        conn.close(
                            AppCode::new(1),
                            error.to_string().as_bytes(),
                            Instant::now(),
                        );
                    }
                }
                (Event::Closed(_), _) => server.endpoint.release(handle),
                _ => {}
            }
        }
    }
}

/// Sends back what has arrived. What does not fit stays unconsumed, which slows the client down.
fn echo(conn: &mut Connection, id: StreamId, bufs: &mut AppRecvBufMap) -> Result {
    let peek = conn.stream_peek(id, bufs)?;
    let written = conn.stream_send(id, peek.data, peek.fin)?;
    Ok(conn.stream_consumed(id, written.len, bufs)?)
}
