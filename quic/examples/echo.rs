//! An echo server and its client, over UDP on loopback.
//!
//!     cargo run --example echo -- "some text"

use std::io::ErrorKind;
use std::net::UdpSocket;
use std::time::{Duration, Instant, SystemTime};

use revquic::{
    Addrs, AppCode, AppRecvBufMap, Config, Connection, Endpoint, Event, Identity, RecvInfo,
    StreamId, StreamKind, Trust,
};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const ALPN: &[&[u8]] = &[b"echo"];

fn main() -> Result {
    let text = std::env::args().nth(1).unwrap_or_else(|| "hello".into());
    let identity = Identity::self_signed(&["localhost"])?;
    let trust = Trust::from_pem(identity.certificate_pem().as_bytes())?;

    let mut server = Peer::new(Config::server(identity, ALPN).build()?)?;
    let mut client = Peer::new(Config::client(trust, ALPN).build()?)?;
    let path = Addrs::new(client.socket.local_addr()?, server.socket.local_addr()?);
    std::thread::spawn(move || serve(&mut server).unwrap_or_else(|e| eprintln!("server: {e}")));

    let handle = client.endpoint.connect("localhost", path, Instant::now())?;
    let mut unsent = text.as_bytes();
    loop {
        client.turn()?;
        let conn = client.endpoint.connection(handle).ok_or("released")?;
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
                        return client.flush();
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
            match (event, server.endpoint.connection(handle)) {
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

/// The I/O that the library leaves to its user, in its simplest form.
struct Peer {
    socket: UdpSocket,
    endpoint: Endpoint,
    bufs: AppRecvBufMap,
}

impl Peer {
    fn new(config: Config) -> Result<Self> {
        Ok(Self {
            socket: UdpSocket::bind("127.0.0.1:0")?,
            endpoint: Endpoint::new(config, Instant::now(), SystemTime::now()),
            bufs: AppRecvBufMap::default(),
        })
    }

    fn flush(&mut self) -> Result {
        let mut datagram = [0; 1500];
        while let Some(sent) = self.endpoint.send(&mut datagram, Instant::now())? {
            self.socket
                .send_to(&datagram[..sent.len], sent.path.remote)?;
        }
        Ok(())
    }

    /// Sends what is due, then waits for a datagram or the next deadline.
    fn turn(&mut self) -> Result {
        self.flush()?;
        let wait = |deadline: Instant| (deadline - Instant::now()).max(Duration::from_micros(1));
        self.socket
            .set_read_timeout(self.endpoint.timeout_instant().map(wait))?;
        let mut datagram = [0; 1500];
        match self.socket.recv_from(&mut datagram) {
            Ok((len, from)) => {
                let info = RecvInfo::new(Addrs::new(self.socket.local_addr()?, from));
                self.endpoint
                    .recv(&mut datagram[..len], &mut self.bufs, info, Instant::now());
            }
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {}
            Err(error) => return Err(error.into()),
        }
        self.endpoint.on_timeout(Instant::now());
        Ok(())
    }
}
