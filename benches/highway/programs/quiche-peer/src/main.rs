//! One HTTP/3 download with quiche, as client or server. For measurements only: the client does not
//! verify the server, and the server has one connection at a time.

mod socket;

use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use boring::ssl::{SslContextBuilder, SslFiletype, SslMethod};
use bytes::{Buf, Bytes};
use highway_contract::{
    Body, CONNECTION_WINDOW, Download, Role, STREAM_WINDOW, Site, wants_chacha20,
};
use quiche::h3::{self, Event, Header, NameValue};
use quiche::{Config, ConnectionId};

use socket::{DATAGRAM_LEN, Socket};

/// Lets quiche keep the pieces of the file without copying them.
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

const AES_128: u16 = 0x1301;
const CHACHA20: u16 = 0x1303;

type Connection = quiche::Connection<SharedBuffers>;

fn main() -> Result<()> {
    match Role::from_environment()? {
        Role::Client(download) => fetch(download),
        Role::Server(site) => serve(&site),
    }
}

#[expect(unsafe_code, reason = "the boring crate does not wrap this call")]
fn allow_only(tls: &mut SslContextBuilder, suite: u16) -> Result<()> {
    let (context, no_flags) = (tls.as_ptr(), std::ptr::null());
    // SAFETY: the context is valid and not shared, and the list of one suite is copied.
    let result = unsafe { boring_sys::SSL_CTX_set1_tls13_ciphers(context, &suite, no_flags, 1) };
    ensure!(result == 1, "BoringSSL refused the cipher");
    Ok(())
}

fn configure(site: Option<&Site>) -> Result<Config> {
    let mut tls = SslContextBuilder::new(SslMethod::tls())?;
    if let Some(site) = site {
        tls.set_certificate_chain_file(&site.chain)?;
        tls.set_private_key_file(&site.key, SslFiletype::PEM)?;
    }
    if let Some(is_chacha20) = wants_chacha20() {
        allow_only(&mut tls, if is_chacha20 { CHACHA20 } else { AES_128 })?;
    }
    let mut config = Config::with_boring_ssl_ctx_builder(quiche::PROTOCOL_VERSION, tls)?;
    config.verify_peer(false);
    config.log_keys();
    config.set_application_protos(h3::APPLICATION_PROTOCOL)?;
    config.set_max_idle_timeout(30_000);
    config.set_max_send_udp_payload_size(DATAGRAM_LEN);
    config.set_initial_max_data(CONNECTION_WINDOW.into());
    config.set_initial_max_stream_data_bidi_local(STREAM_WINDOW.into());
    config.set_initial_max_stream_data_bidi_remote(STREAM_WINDOW.into());
    config.set_initial_max_stream_data_uni(STREAM_WINDOW.into());
    config.set_initial_max_streams_bidi(1);
    config.set_initial_max_streams_uni(100);
    // It only stamps packets with times, for a qdisc to keep.
    config.enable_pacing(false);
    Ok(config)
}

fn random_id() -> Result<ConnectionId<'static>> {
    let mut id = vec![0; 8];
    boring::rand::rand_bytes(&mut id)?;
    Ok(id.into())
}

fn log_keys(quic: &mut Connection) -> Result<()> {
    if let Some(path) = std::env::var_os("SSLKEYLOGFILE") {
        let log = File::options().append(true).create(true).open(path)?;
        quic.set_keylog(Box::new(log));
    }
    Ok(())
}

/// Starts HTTP/3 once the handshake is over.
fn start_http(quic: &mut Connection, http: &mut Option<h3::Connection>) -> Result<()> {
    if http.is_none() && quic.is_established() {
        *http = Some(h3::Connection::with_transport(quic, &h3::Config::new()?)?);
    }
    Ok(())
}

fn next_event(http: &mut h3::Connection, quic: &mut Connection) -> Result<Option<(u64, Event)>> {
    match http.poll(quic) {
        Err(h3::Error::Done) => Ok(None),
        event => Ok(Some(event?)),
    }
}

fn field<'a>(fields: &'a [Header], name: &str) -> Result<&'a str> {
    let field = fields.iter().find(|field| field.name() == name.as_bytes());
    Ok(str::from_utf8(field.context(name.to_owned())?.value())?)
}

fn fetch(mut download: Download) -> Result<()> {
    let mut socket = Socket::bind(download.local())?;
    let (id, local, config) = (random_id()?, socket.local, &mut configure(None)?);
    let mut quic = quiche::connect_with_buffer_factory(None, &id, local, download.server, config)?;
    log_keys(&mut quic)?;
    let request = [
        Header::new(b":method", b"GET"),
        Header::new(b":scheme", b"https"),
        Header::new(b":authority", download.authority.as_bytes()),
        Header::new(b":path", download.path.as_bytes()),
    ];
    let (mut http, mut has_asked, mut piece) = (None, false, vec![0; 256 << 10]);
    while !quic.is_closed() {
        socket.flush(&mut quic)?;
        socket.receive(quic.timeout(), |datagram, path| {
            // After a fatal error quiche closes the connection by itself.
            let _ = quic.recv(datagram, path);
            Ok(())
        })?;
        quic.on_timeout();
        start_http(&mut quic, &mut http)?;
        let Some(http) = &mut http else { continue };
        if !std::mem::replace(&mut has_asked, true) {
            http.send_request(&mut quic, &request, true)?;
        }
        while let Some((stream, event)) = next_event(http, &mut quic)? {
            match event {
                Event::Headers { list, .. } => {
                    let status = field(&list, ":status")?;
                    ensure!(status == "200", "the status is {status}");
                }
                Event::Data => loop {
                    match http.recv_body(&mut quic, stream, &mut piece) {
                        Err(h3::Error::Done) => break,
                        len => download.output.write_all(&piece[..len?])?,
                    }
                },
                Event::Finished => {
                    quic.close(true, h3::WireErrorCode::NoError as u64, b"")?;
                    return socket.flush(&mut quic);
                }
                Event::Reset(code) => bail!("the server reset the request with {code}"),
                Event::PriorityUpdate | Event::GoAway => {}
            }
        }
    }
    let (ours, theirs) = (quic.local_error(), quic.peer_error());
    bail!("the connection ended early: {ours:?} here, {theirs:?} at the server")
}

struct Response {
    stream: u64,
    body: Body,
    unsent: Bytes,
}

impl Response {
    /// Returns whether all is sent.
    fn send(&mut self, http: &mut h3::Connection, quic: &mut Connection) -> Result<bool> {
        loop {
            if self.unsent.is_empty() {
                self.unsent = self.body.next_piece()?.into();
            }
            let (len, fin) = (self.unsent.len(), self.body.left == 0);
            let sent = match http.send_body_zc(quic, self.stream, &mut self.unsent.clone(), fin) {
                Err(h3::Error::Done) => return Ok(false),
                sent => sent?,
            };
            self.unsent.advance(sent);
            if fin && sent == len {
                return Ok(true);
            }
        }
    }
}

fn serve(site: &Site) -> Result<()> {
    let (mut socket, mut config) = (Socket::bind(site.address)?, configure(Some(site))?);
    loop {
        let mut accepted = None;
        while accepted.is_none() {
            socket.receive(None, |datagram, path| {
                let quic = match &mut accepted {
                    Some(quic) => quic,
                    None => {
                        let header = quiche::Header::from_slice(datagram, 8);
                        if !header.is_ok_and(|header| header.ty == quiche::Type::Initial) {
                            return Ok(());
                        }
                        let (id, config) = (random_id()?, &mut config);
                        let mut quic =
                            quiche::accept_with_buf_factory(&id, None, path.to, path.from, config)?;
                        log_keys(&mut quic)?;
                        accepted.insert(quic)
                    }
                };
                let _ = quic.recv(datagram, path);
                Ok(())
            })?;
        }
        if let Some(quic) = &mut accepted {
            answer(site, &mut socket, quic)?;
        }
    }
}

fn answer(site: &Site, socket: &mut Socket, quic: &mut Connection) -> Result<()> {
    let (mut http, mut response) = (None, None);
    while !quic.is_closed() && !quic.is_draining() {
        start_http(quic, &mut http)?;
        if let Some(http) = &mut http {
            while let Some((stream, event)) = next_event(http, quic)? {
                if let Event::Headers { list, .. } = event {
                    let body = site.open(field(&list, ":path")?)?;
                    let fields = [
                        Header::new(b":status", b"200"),
                        Header::new(b"content-length", body.left.to_string().as_bytes()),
                    ];
                    http.send_response(quic, stream, &fields, false)?;
                    let unsent = Bytes::new();
                    response = Some(Response {
                        stream,
                        body,
                        unsent,
                    });
                }
            }
            if let Some(current) = &mut response
                && current.send(http, quic)?
            {
                response = None;
            }
        }
        socket.flush(quic)?;
        socket.receive(quic.timeout(), |datagram, path| {
            let _ = quic.recv(datagram, path);
            Ok(())
        })?;
        quic.on_timeout();
    }
    Ok(())
}
