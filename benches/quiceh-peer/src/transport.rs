//! What the client and the server share: settings, the socket and reading a stream.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::net::{SocketAddr, UdpSocket};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use quiceh::{Config, Connection, ConnectionId, Error, RecvInfo};

pub const H3: &str = "h3";
pub const HQ: &str = "hq-interop";
pub const ID_LEN: usize = 16;
pub const DATAGRAM_LEN: usize = 1350;
/// Datagrams to take in before the application runs again.
const BURST: usize = 32;

pub fn config(protocols: &[&str]) -> Result<Config> {
    let protocols: Vec<&[u8]> = protocols.iter().map(|name| name.as_bytes()).collect();
    let mut config = Config::new(quiceh::PROTOCOL_VERSION_VREVERSO)?;
    config.set_application_protos(&protocols)?;
    config.set_max_idle_timeout(30_000);
    config.set_max_send_udp_payload_size(DATAGRAM_LEN);
    config.set_initial_max_data(8 << 20);
    config.set_initial_max_stream_data_bidi_local(1 << 20);
    config.set_initial_max_stream_data_bidi_remote(1 << 20);
    config.set_initial_max_stream_data_uni(1 << 20);
    config.set_initial_max_streams_bidi(100);
    config.set_initial_max_streams_uni(100);
    config.log_keys();
    Ok(config)
}

/// quiceh takes file names as text.
pub fn path_text(path: &Path) -> Result<&str> {
    path.to_str()
        .with_context(|| format!("{} is not valid UTF-8", path.display()))
}

pub fn random_id() -> Result<ConnectionId<'static>> {
    let mut id = vec![0; ID_LEN];
    File::open("/dev/urandom")?.read_exact(&mut id)?;
    Ok(id.into())
}

pub fn log_keys(quic: &mut Connection) -> Result<()> {
    if let Some(path) = std::env::var_os("SSLKEYLOGFILE").filter(|path| !path.is_empty()) {
        let file = OpenOptions::new().create(true).append(true).open(path);
        quic.set_keylog(Box::new(file.context("cannot open SSLKEYLOGFILE")?));
    }
    Ok(())
}

/// Waits up to `wait` for a datagram, then hands over that one and those queued behind it.
pub fn receive(
    socket: &UdpSocket,
    wait: Option<Duration>,
    mut each: impl FnMut(&mut [u8], RecvInfo) -> Result<()>,
) -> Result<()> {
    let to = socket.local_addr()?;
    let mut datagram = [0; 65_535];
    socket.set_read_timeout(wait.map(|wait| wait.max(Duration::from_micros(1))))?;
    for count in 0..BURST {
        match socket.recv_from(&mut datagram) {
            Ok((len, from)) => each(&mut datagram[..len], RecvInfo { from, to })?,
            Err(error) if is_idle(&error) => break,
            Err(error) => return Err(error.into()),
        }
        if count == 0 {
            socket.set_nonblocking(true)?;
        }
    }
    Ok(socket.set_nonblocking(false)?)
}

fn is_idle(error: &io::Error) -> bool {
    use ErrorKind::{Interrupted, TimedOut, WouldBlock};
    matches!(error.kind(), WouldBlock | TimedOut | Interrupted)
}

pub fn flush(socket: &UdpSocket, quic: &mut Connection) -> Result<()> {
    let mut datagram = [0; DATAGRAM_LEN];
    loop {
        match quic.send(&mut datagram) {
            Ok((len, info)) => socket.send_to(&datagram[..len], info.to)?,
            Err(Error::Done) => return Ok(()),
            Err(error) => return Err(error).context("cannot build a packet"),
        };
        // Closed while a Handshake probe is due, quiceh makes acknowledgments without end.
        if quic.local_error().is_some() {
            return Ok(());
        }
    }
}

/// A socket on the address that the system would use to reach `remote`.
pub fn socket_towards(remote: SocketAddr) -> Result<UdpSocket> {
    let any = if remote.is_ipv4() {
        "0.0.0.0:0"
    } else {
        "[::]:0"
    };
    let probe = UdpSocket::bind(any)?;
    probe.connect(remote)?;
    Ok(UdpSocket::bind((probe.local_addr()?.ip(), 0))?)
}

/// Moves all that can be read from a raw stream to `sink`. Returns whether the stream ended.
pub fn drain(quic: &mut Connection, stream: u64, sink: &mut impl io::Write) -> Result<bool> {
    loop {
        let (len, fin) = match quic.stream_peek(stream) {
            Ok((data, len, fin)) => sink.write_all(data).map(|()| (len, fin))?,
            Err(Error::Done) => return Ok(false),
            Err(error) => return Err(error).with_context(|| format!("stream {stream}")),
        };
        quic.stream_consumed(stream, len)?;
        if fin || len == 0 {
            return Ok(fin);
        }
    }
}
