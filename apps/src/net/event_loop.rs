//! Moves datagrams between sockets and the transport, and sleeps when there are none.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use revquic::{AppRecvBufMap, RecvInfo, Segments, Transmit};
use smallvec::SmallVec;

use super::alarm::Alarm;
use super::batch::{BUFFERS, RecvBatch};
use super::{MAX_BATCH_BYTES, Quic, Socket};

/// A turn stops sending after about four full batches, so that acknowledgments get read.
const BURST_BYTES: usize = 240 << 10;

/// What a send call counts for at least, which bounds a turn of small datagrams.
const MIN_SEND_COST: usize = 4 << 10;

/// Small reads mean that nothing was joined, so a turn reads again, up to this many times.
const MAX_SMALL_READS: usize = 16;

/// Ends the wait and needs no handling. A socket's token is its descriptor.
const WAKE_UP: Token = Token(usize::MAX);

/// Ends the sleep of an [`EventLoop`] from another thread.
#[derive(Clone, Debug)]
pub struct Waker(Arc<mio::Waker>);

impl Waker {
    /// Makes the current or next turn return promptly.
    pub fn wake(&self) {
        // It fails only once the loop is gone.
        let _ = self.0.wake();
    }
}

#[derive(Debug)]
struct Entry {
    socket: Socket,
    /// Readiness is reported on edges, so it is remembered until the socket is drained.
    readable: bool,
    unreachable: Option<io::Error>,
}

/// A batch that waits in the send buffer, from `start` on, for room in its socket.
#[derive(Debug)]
struct Stalled {
    transmit: Transmit,
    start: usize,
}

/// Drives a [`Quic`] over one or more sockets. See the [module](super) for an example.
#[derive(Debug)]
pub struct EventLoop {
    poll: Poll,
    events: Events,
    alarm: Alarm,
    waker: Waker,
    sockets: Vec<Entry>,
    incoming: RecvBatch,
    outgoing: Box<[u8]>,
    stalled: Option<Stalled>,
    saturated: bool,
    #[cfg(feature = "offload")]
    pub(super) offload: super::offload::Queue,
}

impl EventLoop {
    /// Makes a loop around `socket`.
    pub fn new(socket: Socket) -> io::Result<Self> {
        let mut this = Self::without_sockets()?;
        this.add_socket(socket)?;
        Ok(this)
    }

    pub(crate) fn without_sockets() -> io::Result<Self> {
        let poll = Poll::new()?;
        Ok(Self {
            events: Events::with_capacity(64),
            alarm: Alarm::new(poll.registry(), WAKE_UP)?,
            waker: Waker(Arc::new(mio::Waker::new(poll.registry(), WAKE_UP)?)),
            poll,
            sockets: Vec::new(),
            incoming: RecvBatch::new(),
            outgoing: vec![0; MAX_BATCH_BYTES].into(),
            stalled: None,
            saturated: false,
            #[cfg(feature = "offload")]
            offload: Default::default(),
        })
    }

    /// Adds a socket. Each datagram leaves by the socket that has its path's local address.
    pub fn add_socket(&mut self, socket: Socket) -> io::Result<()> {
        let fd = socket.as_fd().as_raw_fd();
        self.poll
            .registry()
            .register(&mut SourceFd(&fd), token(&socket), Interest::READABLE)?;
        self.sockets.push(Entry {
            socket,
            readable: false,
            unreachable: None,
        });
        Ok(())
    }

    /// Closes the socket bound to `local`. Datagrams from that address are dropped from now on.
    pub fn remove_socket(&mut self, local: SocketAddr) {
        self.sockets
            .retain(|entry| entry.socket.local_addr() != local);
    }

    /// Makes turns also return when `file` becomes ready, for as long as it is open.
    pub(crate) fn watch(&self, file: impl AsFd, interest: Interest) -> io::Result<()> {
        self.poll
            .registry()
            .register(&mut SourceFd(&file.as_fd().as_raw_fd()), WAKE_UP, interest)
    }

    /// A handle with which other threads end this loop's sleep.
    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Takes an ICMP or routing error about the server of a [`Socket::connect`].
    ///
    /// Anyone can forge these, so heed them only during the handshake.
    pub fn take_unreachable(&mut self) -> Option<(SocketAddr, io::Error)> {
        (self.sockets.iter_mut())
            .find_map(|entry| Some((entry.socket.server?, entry.unreachable.take()?)))
    }

    /// Sends a burst, sleeps if there is nothing more to do, receives a batch and fires timers.
    ///
    /// Returns the time. The sleep ends by `deadline`, so pass the time of the last turn when
    /// you have work left. Handle the transport's events after every turn.
    pub fn turn(
        &mut self,
        quic: &mut impl Quic,
        bufs: &mut AppRecvBufMap,
        deadline: Option<Instant>,
    ) -> io::Result<Instant> {
        self.turn_diverting(quic, bufs, deadline, |_, _, _| false)
    }

    /// Like `turn`, but each read goes to `divert` first, which returns whether it took it.
    pub(crate) fn turn_diverting(
        &mut self,
        quic: &mut impl Quic,
        bufs: &mut AppRecvBufMap,
        deadline: Option<Instant>,
        mut divert: impl FnMut(&[u8], usize, RecvInfo) -> bool,
    ) -> io::Result<Instant> {
        self.saturated = self.send_burst(quic)?;
        let more_to_read = self.sockets.iter().any(|entry| entry.readable);
        #[cfg(feature = "offload")]
        let deadline = (self.offload.has_more().then(Instant::now)).or(deadline);
        // A busy socket must not hide the others. Alone, it can be read without asking first.
        if !more_to_read || self.sockets.len() > 1 {
            let now = Instant::now();
            let timeout = match deadline.into_iter().chain(quic.timeout_instant()).min() {
                _ if self.saturated || more_to_read => Some(Duration::ZERO),
                Some(deadline) if deadline <= now => Some(Duration::ZERO),
                Some(deadline) => self.alarm.arm(deadline, now)?,
                None => None,
            };
            self.wait(timeout)?;
        }
        for entry in &mut self.sockets {
            entry.receive(&mut self.incoming, quic, bufs, &mut divert)?;
        }
        // After the sockets, which have the packets from before the device was given the keys.
        #[cfg(feature = "offload")]
        self.offload.receive(quic, bufs);
        let now = Instant::now();
        if quic.timeout_instant().is_some_and(|timeout| timeout <= now) {
            quic.on_timeout(now);
        }
        Ok(now)
    }

    /// Whether the last turn sent as much as a turn may, so that the next one will not sleep.
    pub(crate) fn is_saturated(&self) -> bool {
        self.saturated
    }

    /// Sends all that the transport has ready and the sockets take, without receiving.
    pub fn flush(&mut self, quic: &mut impl Quic) -> io::Result<()> {
        while self.send_burst(quic)? {}
        Ok(())
    }

    /// Returns whether it stopped only because the burst was used up.
    fn send_burst(&mut self, quic: &mut impl Quic) -> io::Result<bool> {
        if let Some(Stalled { transmit, start }) = self.stalled.take() {
            let local = transmit.path.local;
            if !self.transmit(transmit, start)? {
                return Ok(false);
            }
            self.set_interest(local, Interest::READABLE)?;
        }
        let max_segments = self
            .sockets
            .iter()
            .map(|entry| entry.socket.max_segments())
            .max();
        let mut spent = 0;
        while spent < BURST_BYTES {
            let next = quic.send_batch(
                &mut self.outgoing,
                max_segments.unwrap_or(1),
                Instant::now(),
            );
            let Some(transmit) = next.map_err(io::Error::other)? else {
                return Ok(false);
            };
            spent += transmit.len.max(MIN_SEND_COST);
            if !self.transmit(transmit, 0)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns false if the socket is full. Any other error counts as loss on the path.
    fn transmit(&mut self, transmit: Transmit, start: usize) -> io::Result<bool> {
        let Some(index) = self.index_for(transmit.path.local) else {
            return Ok(true);
        };
        let entry = &mut self.sockets[index];
        let mut rest = &self.outgoing[start..transmit.len];
        let mut send = || {
            entry
                .socket
                .send_rest(transmit.path, transmit.ecn, &mut rest, transmit.segment_len)
        };
        let mut result = send();
        if result.as_ref().is_err_and(is_unreachable) {
            // That may have been an ICMP error about an earlier datagram.
            result = send();
        }
        match result {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let start = transmit.len - rest.len();
                self.set_interest(transmit.path.local, Interest::READABLE | Interest::WRITABLE)?;
                self.stalled = Some(Stalled { transmit, start });
                return Ok(false);
            }
            Err(error) if is_unreachable(&error) && entry.socket.server.is_some() => {
                entry.unreachable = Some(error);
                self.waker.wake();
            }
            _ => {}
        }
        Ok(true)
    }

    fn index_for(&self, local: SocketAddr) -> Option<usize> {
        let find = |fits: &dyn Fn(&Socket) -> bool| {
            self.sockets.iter().position(|entry| fits(&entry.socket))
        };
        find(&|socket| socket.local_addr() == local)
            .or_else(|| find(&|socket| socket.covers(local) && socket.local_addr().is_ipv4()))
            .or_else(|| find(&|socket| socket.covers(local)))
    }

    fn set_interest(&self, local: SocketAddr, interest: Interest) -> io::Result<()> {
        let Some(index) = self.index_for(local) else {
            return Ok(());
        };
        let socket = &self.sockets[index].socket;
        self.poll.registry().reregister(
            &mut SourceFd(&socket.as_fd().as_raw_fd()),
            token(socket),
            interest,
        )
    }

    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        match self.poll.poll(&mut self.events, timeout) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            result => result?,
        }
        for event in &self.events {
            let ready = |entry: &&mut Entry| token(&entry.socket) == event.token();
            if let Some(entry) = self.sockets.iter_mut().find(ready) {
                entry.readable |= event.is_readable() || event.is_error();
                if event.is_error() {
                    entry.note_errors();
                }
            }
        }
        Ok(())
    }
}

impl Entry {
    fn receive(
        &mut self,
        batch: &mut RecvBatch,
        quic: &mut impl Quic,
        bufs: &mut AppRecvBufMap,
        divert: &mut impl FnMut(&[u8], usize, RecvInfo) -> bool,
    ) -> io::Result<()> {
        let mut received = 0;
        for _ in 0..MAX_SMALL_READS {
            if !self.readable || received >= MAX_BATCH_BYTES {
                break;
            }
            match self.socket.recv(batch) {
                // A short batch drained the socket, which saves the call that would say so.
                Ok(filled) => self.readable = filled == BUFFERS,
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.readable = false,
                // ICMP errors surface here too, under many names.
                Err(_) if self.socket.server.is_some() => self.note_errors(),
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {}
                Err(error) => return Err(error),
            }
            let mut reads = SmallVec::<[Segments<'_>; BUFFERS]>::new();
            for (bytes, segment_len, info) in batch.iter_mut() {
                received += bytes.len();
                if !divert(bytes, segment_len, info) {
                    reads.push(Segments::new(bytes, segment_len, info));
                }
            }
            if !reads.is_empty() {
                quic.recv_batch(self.socket.local_addr(), &mut reads, bufs, Instant::now());
            }
        }
        Ok(())
    }

    fn note_errors(&mut self) {
        if let Some(error) = self.socket.take_unreachable() {
            self.unreachable = Some(error);
        }
    }
}

fn token(socket: &Socket) -> Token {
    Token(socket.as_fd().as_raw_fd() as usize)
}

fn is_unreachable(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind(),
        ConnectionRefused
            | HostUnreachable
            | NetworkUnreachable
            | AddrNotAvailable
            | PermissionDenied
    )
}
