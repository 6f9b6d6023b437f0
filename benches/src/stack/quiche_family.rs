//! What the adapters of quiche and of its fork quiceh have in common.
//!
//! Neither has an endpoint. Their server here finds a connection by the client's port and watches
//! only the timer of the last one used, which is less than a real server has to do.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Context, Result};
use bytes::Bytes;
use ring::rand::SystemRandom;

use super::{Assembly, Batch, DATAGRAM_LEN, Peer, Settings, Sink, Stream};

/// A `Config` method for method, as both crates spell it.
macro_rules! tune {
    ($config:expr, $settings:expr) => {{
        use $crate::stack::{DATAGRAM_LEN, IDLE_TIMEOUT};
        $config.set_application_protos(&[$settings.alpn()])?;
        $config.set_max_idle_timeout(IDLE_TIMEOUT.as_millis() as u64);
        $config.set_max_send_udp_payload_size(DATAGRAM_LEN);
        $config.set_initial_max_data($settings.window);
        $config.set_max_connection_window($settings.window);
        $config.set_max_stream_window($settings.window);
        $config.set_initial_max_stream_data_bidi_local($settings.window);
        $config.set_initial_max_stream_data_bidi_remote($settings.window);
        $config.set_initial_max_stream_data_uni($settings.window);
        $config.set_initial_max_streams_bidi($settings.max_streams.into());
        $config.set_initial_max_streams_uni(100);
        $config.enable_pacing(false);
        if $settings.on_socket {
            // A congestion window that only just fits would cut their GSO batches short.
            $config.set_initial_congestion_window_packets(4000);
        }
        // They read the real clock, so HyStart would take the other contenders' turns for a queue.
        $config.enable_hystart(false);
    }};
}
pub(super) use tune;

pub fn random_id() -> Result<[u8; 8]> {
    let id = ring::rand::generate(&SystemRandom::new()).ok();
    Ok(id.context("no randomness")?.expose())
}

/// One connection, with its HTTP/3 state.
pub trait Session: 'static {
    fn recv(&mut self, datagram: &mut [u8]) -> Result<()>;
    fn read(
        &mut self,
        connection: usize,
        assembly: &mut Assembly,
        sink: &mut Sink<'_>,
    ) -> Result<()>;
    fn open(&mut self) -> Result<Option<u64>>;
    fn write(&mut self, id: u64, data: Bytes, fin: bool) -> Result<usize>;
    /// Returns the datagram's length, or 0.
    fn send(&mut self, out: &mut [u8]) -> Result<usize>;
    fn deadline(&self) -> Option<Instant>;
    fn on_timeout(&mut self);
    fn is_established(&self) -> bool;
}

type Accept<S> = Box<dyn Fn(SocketAddr) -> Result<S>>;

pub struct Sessions<S> {
    accept: Option<Accept<S>>,
    // Boxed, so that the list's spare capacity does not count as the connections' memory.
    sessions: Vec<(SocketAddr, Box<S>)>,
    by_port: HashMap<u16, usize>,
    current: usize,
    assembly: Assembly,
}

impl<S: Session> Sessions<S> {
    pub fn client(settings: &Settings, server: SocketAddr, session: S) -> Box<dyn Peer> {
        Self::boxed(settings, None, vec![(server, Box::new(session))])
    }

    pub fn server(settings: &Settings, accept: Accept<S>) -> Box<dyn Peer> {
        Self::boxed(settings, Some(accept), Vec::new())
    }

    fn boxed(
        settings: &Settings,
        accept: Option<Accept<S>>,
        sessions: Vec<(SocketAddr, Box<S>)>,
    ) -> Box<dyn Peer> {
        let assembly = Assembly::new(settings);
        Box::new(Self {
            accept,
            sessions,
            by_port: HashMap::new(),
            current: 0,
            assembly,
        })
    }

    fn select(&mut self, remote: SocketAddr) -> Result<()> {
        let Some(accept) = &self.accept else {
            return Ok(());
        };
        self.current = *self
            .by_port
            .entry(remote.port())
            .or_insert(self.sessions.len());
        if self.current == self.sessions.len() {
            self.sessions.push((remote, Box::new(accept(remote)?)));
        }
        Ok(())
    }
}

impl<S: Session> Peer for Sessions<S> {
    fn recv(&mut self, batches: &mut [Batch], _: Instant) -> Result<()> {
        for batch in batches {
            self.select(batch.remote)?;
            let (_, session) = &mut self.sessions[self.current];
            batch
                .datagrams_mut()
                .try_for_each(|datagram| session.recv(datagram))?;
        }
        Ok(())
    }

    fn read(&mut self, _: Instant, sink: &mut Sink<'_>) -> Result<()> {
        match self.sessions.get_mut(self.current) {
            Some((_, session)) => session.read(self.current, &mut self.assembly, sink),
            None => Ok(()),
        }
    }

    fn open(&mut self) -> Result<Option<Stream>> {
        Ok(self.sessions[0]
            .1
            .open()?
            .map(|id| Stream { connection: 0, id }))
    }

    fn write(&mut self, stream: Stream, data: Bytes, fin: bool) -> Result<usize> {
        self.sessions[stream.connection]
            .1
            .write(stream.id, data, fin)
    }

    fn send(&mut self, batch: &mut Batch, limit: usize, _: Instant) -> Result<()> {
        let Some((remote, session)) = self.sessions.get_mut(self.current) else {
            return Ok(());
        };
        (batch.remote, batch.segment_len) = (*remote, DATAGRAM_LEN);
        for out in batch.buffer.chunks_mut(DATAGRAM_LEN).take(limit) {
            let len = session.send(out)?;
            batch.len += len;
            if len < DATAGRAM_LEN {
                break;
            }
        }
        Ok(())
    }

    fn deadline(&mut self) -> Option<Instant> {
        self.sessions.get(self.current)?.1.deadline()
    }

    fn on_timeout(&mut self, _: Instant) {
        self.sessions[self.current].1.on_timeout();
    }

    fn established(&self) -> usize {
        self.sessions
            .iter()
            .filter(|(_, session)| session.is_established())
            .count()
    }
}
