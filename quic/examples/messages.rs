//! Length-prefixed messages, parsed where they were decrypted, on blocking UDP sockets.
//!
//! The client sends three streams: a good one, one that announces too long a message, and one
//! that ends in mid-message. The server must tell them apart.

mod udp;

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::thread;
use std::time::Instant;

use revquic::{
    Addrs, AppCode, AppRecvBufMap, Bytes, Config, Connection, Event, Exact, Identity, ReadError,
    Shutdown, StreamId, StreamKind,
};

use udp::{Error, Peer};

const ALPN: &[u8] = b"messages";
const HEADER: usize = size_of::<u32>();
const LIMIT: usize = 4_000_000;
const REFUSED: AppCode = AppCode::new(1);

#[derive(Debug, PartialEq)]
enum End {
    Clean,
    TooLong,
    Failed(ReadError),
}

fn main() -> Result<(), Error> {
    let identity = Identity::self_signed(&["localhost"])?;
    let trust = identity.trust();
    let server = Peer::bind(Config::server(identity, &[ALPN]).build()?)?;
    let client = Peer::bind(Config::client(trust, &[ALPN]).build()?)?;
    let addr = server.socket.local_addr()?;

    let large: Vec<u8> = (0..3_000_000).map(|i| (i % 251) as u8).collect();
    let messages: [&[u8]; 5] = [b"a", b"hello", b"", &large, b"bye"];
    let streams = [
        messages.map(|body| frame(body.len(), body)).concat(),
        frame(LIMIT + 1, b""),
        frame(100, b"too short"),
    ];
    let sender = thread::spawn(move || send(client, addr, &streams));

    let mut matches = Vec::new();
    let ends = receive(server, |message| {
        matches.push(messages.get(matches.len()) == Some(&message));
    })?;
    sender.join().expect("the sender panicked")?;

    assert_eq!(matches, [true; 5]);
    assert_eq!(
        ends,
        [End::Clean, End::TooLong, End::Failed(ReadError::Truncated)]
    );
    println!("{} messages intact; streams ended {ends:?}", matches.len());
    Ok(())
}

fn frame(len: usize, body: &[u8]) -> Vec<u8> {
    [&(len as u32).to_be_bytes(), body].concat()
}

/// Hands over a stream's whole messages, and says how it ended if it has.
fn parse(
    conn: &mut Connection,
    id: StreamId,
    bufs: &mut AppRecvBufMap,
    on_message: &mut impl FnMut(&[u8]),
) -> Result<Option<End>, ReadError> {
    loop {
        let len = match conn.stream_peek_exact(id, HEADER, bufs)? {
            Exact::Bytes(header) => header
                .iter()
                .fold(0, |len, &byte| len << 8 | usize::from(byte)),
            Exact::Waiting => return Ok(None),
            Exact::End => return Ok(Some(End::Clean)),
        };
        if len > LIMIT {
            let _ = conn.stream_shutdown(id, Shutdown::Read, REFUSED);
            return Ok(Some(End::TooLong));
        }
        // One slice, however many packets brought it, and even if it exceeds the window.
        let Exact::Bytes(message) = conn.stream_peek_exact(id, HEADER + len, bufs)? else {
            return Ok(None);
        };
        on_message(&message[HEADER..]);
        conn.stream_consumed(id, message.len(), bufs)?;
    }
}

/// Serves one connection, and returns how each of its streams ended.
fn receive(mut peer: Peer, mut on_message: impl FnMut(&[u8])) -> Result<Vec<End>, Error> {
    let mut ends = BTreeMap::new();
    loop {
        peer.turn()?;
        while let Some((handle, event)) = peer.endpoint.poll_event() {
            let conn = &mut peer.endpoint[handle];
            match event {
                Event::Readable(id) => {
                    // A reset or a cut costs only its stream.
                    let parsed = parse(conn, id, &mut peer.bufs, &mut on_message);
                    if let Some(end) = parsed.unwrap_or_else(|error| Some(End::Failed(error))) {
                        ends.insert(id, end);
                    }
                }
                Event::Closed(_) => {
                    peer.endpoint.release(handle);
                    return Ok(ends.into_values().collect());
                }
                _ => {}
            }
        }
    }
}

/// Sends each of `streams` on a stream of its own, and closes.
fn send(mut peer: Peer, server: SocketAddr, streams: &[Vec<u8>]) -> Result<(), Error> {
    let path = Addrs::new(peer.socket.local_addr()?, server);
    peer.endpoint.connect("localhost", path, Instant::now())?;
    let mut unsent = HashMap::new();
    while !peer.endpoint.is_empty() {
        peer.turn()?;
        while let Some((handle, event)) = peer.endpoint.poll_event() {
            let conn = &mut peer.endpoint[handle];
            match event {
                Event::Connected => {
                    for data in streams {
                        let id = conn.stream_open(StreamKind::Uni)?;
                        unsent.insert(id, Bytes::copy_from_slice(data));
                    }
                }
                Event::Writable(_) => {}
                Event::Closed(_) => {
                    peer.endpoint.release(handle);
                    continue;
                }
                _ => continue,
            }
            // A write may take only a part. One that fails was refused, so give that stream up.
            unsent.retain(|&id, data| {
                let written = conn.stream_send_shared(id, data, true);
                written.is_ok_and(|written| !written.fin)
            });
            if unsent.is_empty() {
                conn.close_when_acked(AppCode::new(0), b"done", Instant::now());
            }
        }
    }
    Ok(())
}
