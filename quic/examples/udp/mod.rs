//! The I/O that the library leaves to its user, in its simplest form.

use std::io::ErrorKind;
use std::net::UdpSocket;
use std::time::{Duration, Instant, SystemTime};

use revquic::{Addrs, AppRecvBufMap, Config, Endpoint, RecvInfo};

pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// An endpoint with its socket and its stream buffers.
pub struct Peer {
    pub socket: UdpSocket,
    pub endpoint: Endpoint,
    pub bufs: AppRecvBufMap,
}

impl Peer {
    pub fn bind(config: Config) -> Result<Self, Error> {
        Ok(Self {
            socket: UdpSocket::bind("127.0.0.1:0")?,
            endpoint: Endpoint::new(config, Instant::now(), SystemTime::now()),
            bufs: AppRecvBufMap::default(),
        })
    }

    /// Sends what is due, then waits for a datagram or the next deadline.
    pub fn turn(&mut self) -> Result<(), Error> {
        let (socket, endpoint) = (&self.socket, &mut self.endpoint);
        let mut datagram = [0; 1500];
        while let Some(sent) = endpoint.send(&mut datagram, Instant::now())? {
            socket.send_to(&datagram[..sent.len], sent.path.remote)?;
        }
        // The socket refuses a timeout of zero.
        let wait = |deadline: Instant| (deadline - Instant::now()).max(Duration::from_micros(1));
        socket.set_read_timeout(endpoint.timeout_instant().map(wait))?;
        match socket.recv_from(&mut datagram) {
            Ok((len, from)) => {
                let info = RecvInfo::new(Addrs::new(socket.local_addr()?, from));
                endpoint.recv(&mut datagram[..len], &mut self.bufs, info, Instant::now());
            }
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {}
            Err(error) => return Err(error.into()),
        }
        endpoint.on_timeout(Instant::now());
        Ok(())
    }
}
