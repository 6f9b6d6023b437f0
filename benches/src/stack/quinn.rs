//! quinn-proto on rustls and ring. It has no HTTP/3 of its own.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};
use bytes::{Bytes, BytesMut};
use quinn_proto::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn_proto::rustls::crypto::{CryptoProvider, ring};
use quinn_proto::rustls::pki_types::pem::PemObject;
use quinn_proto::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use quinn_proto::{
    ClientConfig, Connection, ConnectionHandle, DatagramEvent, Dir, Endpoint, Event, ReadError,
    ServerConfig, StreamEvent, StreamId, TransportConfig, VarInt, WriteError, rustls,
};

use super::{Assembly, Batch, DATAGRAM_LEN, IDLE_TIMEOUT, Peer, Settings, Sink, Stack, Stream};
use crate::identity::{CERTIFICATE_FILE, KEY_FILE, SERVER_NAME};

pub struct Quinn {
    settings: Settings,
    pub client: ClientConfig,
    pub server: Arc<ServerConfig>,
}

impl Quinn {
    pub fn new(folder: &Path, settings: Settings) -> Result<Self> {
        let mut transport = TransportConfig::default();
        transport
            .max_concurrent_bidi_streams(settings.max_streams.into())
            .stream_receive_window(settings.window.try_into()?)
            .receive_window(settings.window.try_into()?)
            .send_window(settings.window)
            .max_idle_timeout(Some(IDLE_TIMEOUT.try_into()?))
            .initial_mtu(DATAGRAM_LEN as u16)
            .min_mtu(DATAGRAM_LEN as u16)
            .mtu_discovery_config(None);
        let transport = Arc::new(transport);

        #[expect(deprecated, reason = "every contender uses plain X25519")]
        let provider = Arc::new(CryptoProvider {
            cipher_suites: vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256],
            kx_groups: vec![ring::kx_group::X25519],
            ..ring::default_provider()
        });
        let certificate = CertificateDer::from_pem_file(folder.join(CERTIFICATE_FILE))?;
        let key = PrivateKeyDer::from_pem_file(folder.join(KEY_FILE))?;
        let mut roots = rustls::RootCertStore::empty();
        roots.add(certificate.clone())?;

        let mut tls = rustls::ClientConfig::builder_with_provider(Arc::clone(&provider))
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(roots)
            .with_no_client_auth();
        tls.alpn_protocols = vec![settings.alpn().to_vec()];
        tls.resumption = rustls::client::Resumption::disabled();
        let mut client = ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
        client.transport_config(Arc::clone(&transport));

        let mut tls = rustls::ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key)?;
        tls.alpn_protocols = vec![settings.alpn().to_vec()];
        let mut server = ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
        server.transport_config(transport);
        Ok(Self {
            settings,
            client,
            server: Arc::new(server),
        })
    }
}

impl Stack for Quinn {
    fn client(&self, _: SocketAddr, server: SocketAddr, now: Instant) -> Result<Box<dyn Peer>> {
        let mut peer = QuinnPeer::new(&self.settings, None);
        let (_, connection) =
            peer.endpoint
                .connect(now, self.client.clone(), server, SERVER_NAME)?;
        peer.connections.push(Box::new(connection));
        Ok(Box::new(peer))
    }

    fn server(&self, _: SocketAddr, _: Instant) -> Result<Box<dyn Peer>> {
        let config = Some(Arc::clone(&self.server));
        Ok(Box::new(QuinnPeer::new(
            &self.settings.for_server(),
            config,
        )))
    }
}

/// Only the connection that was used last is polled, as in the adapters of quiche and quiceh.
struct QuinnPeer {
    endpoint: Endpoint,
    /// Boxed, as spare capacity must not count as the connections' memory.
    connections: Vec<Box<Connection>>,
    current: usize,
    established: usize,
    staged: Vec<BytesMut>,
    assembly: Assembly,
}

impl QuinnPeer {
    fn new(settings: &Settings, server: Option<Arc<ServerConfig>>) -> Self {
        Self {
            endpoint: Endpoint::new(Arc::default(), server, false, None),
            connections: Vec::new(),
            current: 0,
            established: 0,
            staged: Vec::new(),
            assembly: Assembly::new(settings),
        }
    }

    fn recv_datagram(
        &mut self,
        datagram: BytesMut,
        remote: SocketAddr,
        now: Instant,
    ) -> Result<()> {
        let response = &mut Vec::new();
        match self
            .endpoint
            .handle(now, remote, None, None, datagram, response)
        {
            Some(DatagramEvent::ConnectionEvent(handle, event)) => {
                self.current = handle.0;
                self.connections[handle.0].handle_event(event);
            }
            Some(DatagramEvent::NewConnection(incoming)) => {
                let accepted = self.endpoint.accept(incoming, now, response, None);
                let (handle, connection) = accepted.map_err(|error| error.cause)?;
                self.current = handle.0;
                self.connections.push(Box::new(connection));
            }
            Some(DatagramEvent::Response(_)) => bail!("quinn refused a datagram"),
            None => {}
        }
        Ok(())
    }

    /// quinn hands out one chunk per packet, so contiguous bytes take one copy.
    fn read_stream(&mut self, id: StreamId, sink: &mut Sink<'_>) -> Result<()> {
        let stream = Stream {
            connection: self.current,
            id: id.into(),
        };
        let mut receiver = self.connections[self.current].recv_stream(id);
        // An event may still be queued for a stream that has been read to its end.
        let Ok(mut chunks) = receiver.read(true) else {
            return Ok(());
        };
        let fin = loop {
            let room = self.assembly.room();
            let chunk = match chunks.next(room.len()) {
                Ok(Some(chunk)) => chunk.bytes,
                Ok(None) => break true,
                Err(ReadError::Blocked) => break false,
                Err(error) => return Err(error.into()),
            };
            room[..chunk.len()].copy_from_slice(&chunk);
            self.assembly.advance(stream, chunk.len(), sink)?;
        };
        // The harness always sends after reading.
        let _ = chunks.finalize();
        self.assembly.pause(stream, fin, sink)
    }
}

impl Peer for QuinnPeer {
    fn stage(&mut self, batches: &[Batch]) {
        self.staged
            .extend(batches.iter().map(|batch| BytesMut::from(batch.bytes())));
    }

    fn recv(&mut self, batches: &mut [Batch], now: Instant) -> Result<()> {
        let mut staged = std::mem::take(&mut self.staged);
        for (mut bytes, batch) in staged.drain(..).zip(batches) {
            while !bytes.is_empty() {
                let datagram = bytes.split_to(batch.segment_len.min(bytes.len()));
                self.recv_datagram(datagram, batch.remote, now)?;
            }
        }
        self.staged = staged;
        Ok(())
    }

    fn read(&mut self, _: Instant, sink: &mut Sink<'_>) -> Result<()> {
        while let Some(connection) = self.connections.get_mut(self.current) {
            while let Some(event) = connection.poll_endpoint_events() {
                if let Some(answer) = self
                    .endpoint
                    .handle_event(ConnectionHandle(self.current), event)
                {
                    connection.handle_event(answer);
                }
            }
            match connection.poll() {
                Some(Event::Stream(StreamEvent::Readable { id })) => self.read_stream(id, sink)?,
                Some(Event::Stream(StreamEvent::Opened { dir })) => {
                    while let Some(id) = self.connections[self.current].streams().accept(dir) {
                        self.read_stream(id, sink)?;
                    }
                }
                Some(Event::Connected) => self.established += 1,
                Some(Event::ConnectionLost { reason }) => bail!("the connection closed: {reason}"),
                Some(_) => {}
                None => break,
            }
        }
        Ok(())
    }

    fn open(&mut self) -> Result<Option<Stream>> {
        let id = self.connections[0].streams().open(Dir::Bi);
        Ok(id.map(|id| Stream {
            connection: 0,
            id: id.into(),
        }))
    }

    fn write(&mut self, stream: Stream, data: Bytes, fin: bool) -> Result<usize> {
        let id = VarInt::from_u64(stream.id)?.into();
        let mut sender = self.connections[stream.connection].send_stream(id);
        let offered = data.len();
        let len = match sender.write_chunks(&mut [data]) {
            Err(WriteError::Blocked) => 0,
            written => written?.bytes,
        };
        if fin && len == offered {
            sender.finish()?;
        }
        Ok(len)
    }

    fn send(&mut self, batch: &mut Batch, limit: usize, now: Instant) -> Result<()> {
        let Some(connection) = self.connections.get_mut(self.current) else {
            return Ok(());
        };
        batch.buffer.clear();
        if let Some(transmit) = connection.poll_transmit(now, limit, &mut batch.buffer) {
            (batch.len, batch.remote) = (transmit.size, transmit.destination);
            batch.segment_len = transmit.segment_size.unwrap_or(transmit.size);
        }
        Ok(())
    }

    fn deadline(&mut self) -> Option<Instant> {
        self.connections.get_mut(self.current)?.poll_timeout()
    }

    fn on_timeout(&mut self, now: Instant) {
        self.connections[self.current].handle_timeout(now);
    }

    fn established(&self) -> usize {
        self.established
    }
}
