//! quiche, with its zero-copy send calls.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Result, bail};
use boring::ssl::{SslContextBuilder, SslFiletype, SslMethod};
use bytes::Bytes;
use quiche::{Config, ConnectionId, Error, RecvInfo, h3};

use super::quiche_family::{Session, Sessions, random_id, tune};
use super::{Assembly, Peer, REQUEST_FIELDS, RESPONSE_FIELDS, Settings, Sink, Stack, Stream};
use crate::identity::{CERTIFICATE_FILE, KEY_FILE, SERVER_NAME};

#[derive(Clone, Debug, Default)]
struct SharedBuffers;

impl quiche::BufFactory for SharedBuffers {
    type Buf = Bytes;
    type DgramBuf = Vec<u8>;

    fn buf_from_slice(data: &[u8]) -> Bytes {
        Bytes::copy_from_slice(data)
    }

    fn dgram_buf_from_slice(data: &[u8]) -> Vec<u8> {
        data.to_vec()
    }
}

type Connection = quiche::Connection<SharedBuffers>;

pub struct Quiche {
    settings: Settings,
    client: RefCell<Config>,
    server: Rc<RefCell<Config>>,
}

impl Quiche {
    pub fn new(folder: &Path, settings: Settings) -> Result<Self> {
        let config = |is_server: bool| -> Result<Config> {
            let mut tls = SslContextBuilder::new(SslMethod::tls())?;
            tls.set_curves_list("X25519")?;
            if is_server {
                tls.set_certificate_chain_file(folder.join(CERTIFICATE_FILE))?;
                tls.set_private_key_file(folder.join(KEY_FILE), SslFiletype::PEM)?;
            } else {
                tls.set_ca_file(folder.join(CERTIFICATE_FILE))?;
            }
            let mut config = Config::with_boring_ssl_ctx_builder(quiche::PROTOCOL_VERSION, tls)?;
            config.verify_peer(!is_server);
            tune!(config, settings);
            Ok(config)
        };
        Ok(Self {
            settings,
            client: config(false)?.into(),
            server: Rc::new(config(true)?.into()),
        })
    }
}

impl Stack for Quiche {
    fn client(&self, local: SocketAddr, server: SocketAddr, _: Instant) -> Result<Box<dyn Peer>> {
        let id = ConnectionId::from_vec(random_id()?.into());
        let config = &mut self.client.borrow_mut();
        let quic =
            quiche::connect_with_buffer_factory(Some(SERVER_NAME), &id, local, server, config)?;
        let session = QuicheSession::new(quic, &self.settings, local, server);
        Ok(Sessions::client(&self.settings, server, session))
    }

    fn server(&self, local: SocketAddr, _: Instant) -> Result<Box<dyn Peer>> {
        let (config, settings) = (Rc::clone(&self.server), self.settings.for_server());
        let accept = move |remote| {
            let id = ConnectionId::from_vec(random_id()?.into());
            let config = &mut config.borrow_mut();
            let quic = quiche::accept_with_buf_factory(&id, None, local, remote, config)?;
            Ok(QuicheSession::new(quic, &settings, local, remote))
        };
        Ok(Sessions::server(&settings, Box::new(accept)))
    }

    fn reads_clock(&self) -> bool {
        true
    }
}

struct QuicheSession {
    quic: Connection,
    path: RecvInfo,
    wants_h3: bool,
    h3: Option<Box<h3::Connection>>,
    next_stream: u64,
}

impl QuicheSession {
    fn new(quic: Connection, settings: &Settings, to: SocketAddr, from: SocketAddr) -> Self {
        Self {
            quic,
            path: RecvInfo { from, to },
            wants_h3: settings.http3,
            h3: None,
            next_stream: 0,
        }
    }
}

fn field((name, value): (&'static str, &'static str)) -> h3::HeaderRef<'static> {
    h3::HeaderRef::new(name.as_bytes(), value.as_bytes())
}

impl Session for QuicheSession {
    fn recv(&mut self, datagram: &mut [u8]) -> Result<()> {
        self.quic.recv(datagram, self.path)?;
        Ok(())
    }

    fn read(
        &mut self,
        connection: usize,
        assembly: &mut Assembly,
        sink: &mut Sink<'_>,
    ) -> Result<()> {
        let quic = &mut self.quic;
        if self.wants_h3 && self.h3.is_none() && quic.is_established() {
            self.h3 = Some(h3::Connection::with_transport(quic, &h3::Config::new()?)?.into());
        }
        let Some(h3) = &mut self.h3 else {
            while let Some(id) = quic.stream_readable_next() {
                let stream = Stream { connection, id };
                let fin = loop {
                    let room = assembly.room();
                    let (len, fin) = match quic.stream_recv(id, room) {
                        Err(Error::Done) => break false,
                        read => read?,
                    };
                    let drained = len < room.len();
                    assembly.advance(stream, len, sink)?;
                    if fin || drained {
                        break fin;
                    }
                };
                assembly.pause(stream, fin, sink)?;
            }
            return Ok(());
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
                    match h3.recv_body(quic, id, assembly.room()) {
                        Err(h3::Error::Done) => break assembly.pause(stream, false, sink)?,
                        read => assembly.advance(stream, read?, sink)?,
                    }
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

    fn write(&mut self, id: u64, mut data: Bytes, fin: bool) -> Result<usize> {
        let written = match &mut self.h3 {
            Some(h3) => h3.send_body_zc(&mut self.quic, id, &mut data, fin),
            None => self
                .quic
                .stream_send_zc(id, data, fin)
                .map(|(len, _)| len)
                .map_err(Into::into),
        };
        match written {
            Err(h3::Error::Done) => Ok(0),
            written => Ok(written?),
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
