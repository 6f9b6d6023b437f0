//! The least that drives an endpoint over a socket: one datagram per system call. `revquic-tokio`
//! has the fast way, with GSO and GRO.

use std::io::{self, ErrorKind};
use std::net::UdpSocket;
use std::time::{Duration, Instant};

use revquic::{Addrs, AppRecvBufMap, Endpoint, RecvInfo};

/// Sends all that the endpoint has to send.
pub fn flush(socket: &UdpSocket, endpoint: &mut Endpoint) -> io::Result<()> {
    let mut datagram = [0; 1500];
    while let Some(transmit) = endpoint
        .send(&mut datagram, Instant::now())
        .map_err(io::Error::other)?
    {
        socket.send_to(&datagram[..transmit.len], transmit.path.remote)?;
    }
    Ok(())
}

/// Waits for a datagram or for the endpoint's timer.
pub fn wait(
    socket: &UdpSocket,
    endpoint: &mut Endpoint,
    bufs: &mut AppRecvBufMap,
) -> io::Result<()> {
    let timeout = endpoint
        .timeout_instant()
        .map(|at| at.saturating_duration_since(Instant::now()));
    socket.set_read_timeout(timeout.map(|timeout| timeout.max(Duration::from_micros(1))))?;
    let mut datagram = [0; 1500];
    match socket.recv_from(&mut datagram) {
        Ok((len, from)) => {
            let info = RecvInfo::new(Addrs::new(socket.local_addr()?, from));
            endpoint.recv(&mut datagram[..len], bufs, info, Instant::now());
        }
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {}
        Err(error) => return Err(error),
    }
    endpoint.on_timeout(Instant::now());
    Ok(())
}
