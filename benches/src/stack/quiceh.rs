//! quiceh in VReverso, with its zero-copy calls in both directions.

use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;
use std::sync::Once;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use quiceh::{Config, ConnectionId, Error, RecvInfo, h3};

use super::quiche_family::{Session, Sessions, random_id, tune};
use super::{Assembly, Peer, REQUEST_FIELDS, RESPONSE_FIELDS, Settings, Sink, Stack, Stream};
use crate::identity::{CERTIFICATE_FILE, KEY_FILE, SERVER_NAME};

const CHUNK_LEN: usize = 64 << 10;
const SHORT_CHUNK_LEN: usize = 4 << 10;
/// A pool that stays in the cache. The default one, of 1 GiB, halves the speed.
const POOL_LEN: usize = 512 << 10;

#[derive(Clone, Debug)]
struct Shared(Bytes);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl quiceh::BufSplit for Shared {
    fn split_at(&mut self, at: usize) -> Self {
        Self(self.0.split_off(at))
    }
}

#[derive(Clone, Debug, Default)]
struct SharedBuffers;

impl quiceh::BufFactory for SharedBuffers {
    type Buf = Shared;

    fn buf_from_slice(data: &[u8]) -> Shared {
        Shared(Bytes::copy_from_slice(data))
    }
}

type Connection = quiceh::Connection<SharedBuffers>;

pub struct Quiceh {
    settings: Settings,
    client: Config,
    server: Rc<Config>,
}

impl Quiceh {
    pub fn new(folder: &Path, settings: Settings) -> Result<Self> {
        static POOL: Once = Once::new();
        POOL.call_once(|| quiceh::bufpool::init(POOL_LEN, CHUNK_LEN));

        let folder = folder.to_str().context("quiceh needs a path in UTF-8")?;
        let config = |chunk_len| -> Result<Config> {
            let mut config = Config::new(quiceh::PROTOCOL_VERSION_VREVERSO)?;
            tune!(config, settings);
            config.set_expected_chunklen_to_consume(chunk_len);
            // `enable_hidden_copy_for_zc_sender` stays off: it measures slower.
            Ok(config)
        };
        let chunk_len = if settings.short_streams {
            SHORT_CHUNK_LEN
        } else {
            CHUNK_LEN
        };
        let mut client = config(settings.message_len.unwrap_or(chunk_len))?;
        client.load_verify_locations_from_file(&format!("{folder}/{CERTIFICATE_FILE}"))?;
        client.verify_peer(true);
        let mut server = config(chunk_len)?;
        server.load_cert_chain_from_pem_file(&format!("{folder}/{CERTIFICATE_FILE}"))?;
        server.load_priv_key_from_pem_file(&format!("{folder}/{KEY_FILE}"))?;
        Ok(Self {
            settings,
            client,
            server: Rc::new(server),
        })
    }
}

impl Stack for Quiceh {
    fn client(&self, local: SocketAddr, server: SocketAddr, _: Instant) -> Result<Box<dyn Peer>> {
        let id = ConnectionId::from_vec(random_id()?.into());
        let quic = quiceh::connect_with_buffer_factory(
            Some(SERVER_NAME),
            &id,
            local,
            server,
            &self.client,
        )?;
        let session = QuicehSession::new(quic, &self.settings, local, server);
        Ok(Sessions::client(&self.settings, server, session))
    }

    fn server(&self, local: SocketAddr, _: Instant) -> Result<Box<dyn Peer>> {
        let (config, settings) = (Rc::clone(&self.server), self.settings.for_server());
        let accept = move |remote| {
            let id = ConnectionId::from_vec(random_id()?.into());
            let quic = quiceh::accept_with_buf_factory(&id, None, local, remote, &config)?;
            Ok(QuicehSession::new(quic, &settings, local, remote))
        };
        Ok(Sessions::server(&settings, Box::new(accept)))
    }

    fn reads_clock(&self) -> bool {
        true
    }
}

struct QuicehSession {
    quic: Connection,
    path: RecvInfo,
    wants_h3: bool,
    h3: Option<Box<h3::Connection>>,
    message_len: usize,
    next_stream: u64,
}

impl QuicehSession {
    fn new(quic: Connection, settings: &Settings, to: SocketAddr, from: SocketAddr) -> Self {
        Self {
            quic,
            path: RecvInfo { from, to },
            wants_h3: settings.http3,
            h3: None,
            message_len: settings.message_len.unwrap_or(1),
            // VReverso has no stream 0.
            next_stream: 4,
        }
    }

    fn read_stream(&mut self, stream: Stream, sink: &mut Sink<'_>) -> Result<()> {
        loop {
            let (data, len, fin) = match self.quic.stream_peek(stream.id) {
                Err(Error::Done) => return Ok(()),
                peeked => peeked?,
            };
            if len < self.message_len && !fin {
                return Ok(());
            }
            sink(stream, data, fin)?;
            self.quic.stream_consumed(stream.id, len)?;
            if fin {
                return Ok(());
            }
        }
    }
}

fn field((name, value): (&'static str, &'static str)) -> h3::HeaderRef<'static> {
    h3::HeaderRef::new(name.as_bytes(), value.as_bytes())
}

impl Session for QuicehSession {
    fn recv(&mut self, datagram: &mut [u8]) -> Result<()> {
        self.quic.recv(datagram, self.path)?;
        Ok(())
    }

    fn read(&mut self, connection: usize, _: &mut Assembly, sink: &mut Sink<'_>) -> Result<()> {
        let quic = &mut self.quic;
        if self.wants_h3 && self.h3.is_none() && quic.is_established() {
            self.h3 = Some(h3::Connection::with_transport(quic, &h3::Config::new()?)?.into());
        }
        let Some(h3) = &mut self.h3 else {
            return quic
                .readable()
                .try_for_each(|id| self.read_stream(Stream { connection, id }, sink));
        };
        loop {
            let (id, event) = match h3.poll(quic) {
                Err(h3::Error::Done) => return Ok(()),
                polled => polled?,
            };
            let stream = Stream { connection, id };
            match event {
                h3::Event::Headers { .. } if quic.is_server() => {
                    h3.send_response(quic, id, &RESPONSE_FIELDS.map(field), false)?;
                }
                h3::Event::Data => loop {
                    let (data, _) = match h3.body_peek(quic, id) {
                        Err(h3::Error::Done) => break,
                        peeked => peeked?,
                    };
                    sink(stream, data, false)?;
                    let len = data.len();
                    h3.body_consumed(quic, id, len)?;
                },
                h3::Event::Finished => sink(stream, &[], true)?,
                h3::Event::Reset(code) => bail!("a request was reset with {code:#x}"),
                _ => {}
            }
        }
    }

    fn open(&mut self) -> Result<Option<u64>> {
        if self.quic.peer_streams_left_bidi() == 0 {
            return Ok(None);
        }
        if let Some(h3) = &mut self.h3 {
            return Ok(Some(h3.send_request(
                &mut self.quic,
                &REQUEST_FIELDS.map(field),
                true,
            )?));
        }
        self.next_stream += 4;
        Ok(Some(self.next_stream - 4))
    }

    fn write(&mut self, id: u64, data: Bytes, fin: bool) -> Result<usize> {
        let written = match &mut self.h3 {
            Some(h3) => h3.send_body_zc(&mut self.quic, id, Shared(data), fin),
            None => self
                .quic
                .stream_send_zc(id, Shared(data), None, fin)
                .map_err(Into::into),
        };
        match written {
            Err(h3::Error::Done) => Ok(0),
            written => Ok(written?.0),
        }
    }

    fn send(&mut self, out: &mut [u8]) -> Result<usize> {
        match self.quic.send(out) {
            Err(Error::Done) => Ok(0),
            sent => Ok(sent?.0),
        }
    }

    fn deadline(&self) -> Option<Instant> {
        self.quic.timeout_instant()
    }

    fn on_timeout(&mut self) {
        self.quic.on_timeout();
    }

    fn is_established(&self) -> bool {
        self.quic.is_established()
    }
}
