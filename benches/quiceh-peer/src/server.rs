//! Serves the files of one folder until it is stopped.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::net::{SocketAddr, UdpSocket};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use quiceh::h3::{self, Event, Header, NameValue};
use quiceh::{Config, Connection, ConnectionId, RecvInfo, Shutdown};

use crate::transport::{self, H3, HQ};

const MAX_SESSIONS: usize = 256;
const MAX_REQUEST_LINE: usize = 4096;
const PIECE_LEN: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Options {
    /// ADDR:PORT; with port 0 the first line of output names the one chosen
    #[arg(long)]
    listen: SocketAddr,
    /// The folder to serve
    #[arg(long)]
    root: PathBuf,
    /// The certificate chain, in PEM
    #[arg(long)]
    cert: PathBuf,
    /// The private key, in PEM
    #[arg(long)]
    key: PathBuf,
}

struct Session {
    quic: Connection,
    /// The ID that the client made up for its first packets, and ours.
    ids: [ConnectionId<'static>; 2],
    h3: Option<h3::Connection>,
    request_lines: HashMap<u64, Vec<u8>>,
    replies: BTreeMap<u64, Reply>,
}

struct Reply {
    /// `None` if there is no such file.
    file: Option<File>,
    len: u64,
    sent: u64,
    headers_sent: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let root = options.root.canonicalize().context("cannot open --root")?;
    let mut config = transport::config(&[H3, HQ])?;
    config
        .load_cert_chain_from_pem_file(transport::path_text(&options.cert)?)
        .context("cannot load --cert")?;
    config
        .load_priv_key_from_pem_file(transport::path_text(&options.key)?)
        .context("cannot load --key")?;
    let socket = UdpSocket::bind(options.listen).context("cannot listen")?;
    println!("listening on {}", socket.local_addr()?);

    let mut sessions: Vec<Session> = Vec::new();
    loop {
        let wait = sessions.iter().filter_map(|s| s.quic.timeout()).min();
        transport::receive(&socket, wait, |datagram, info| {
            if let Err(error) = route(&mut sessions, &socket, &config, datagram, info) {
                eprintln!("a datagram from {} was refused: {error:#}", info.from);
            }
            Ok(())
        })?;
        sessions.retain_mut(|session| session.turn(&socket, &root));
    }
}

fn route(
    sessions: &mut Vec<Session>,
    socket: &UdpSocket,
    config: &Config,
    datagram: &mut [u8],
    info: RecvInfo,
) -> Result<()> {
    let header = quiceh::Header::from_slice(datagram, transport::ID_LEN)?;
    if let Some(session) = sessions.iter_mut().find(|s| s.ids.contains(&header.dcid)) {
        session.quic.recv(datagram, info)?;
        return Ok(());
    }
    if header.ty == quiceh::Type::Short || datagram.len() < quiceh::MIN_CLIENT_INITIAL_LEN {
        return Ok(());
    }
    if header.version != quiceh::PROTOCOL_VERSION_VREVERSO {
        let mut reply = [0; transport::DATAGRAM_LEN];
        let len = quiceh::negotiate_version(&header.scid, &header.dcid, &mut reply)?;
        socket.send_to(&reply[..len], info.from)?;
    } else if header.ty == quiceh::Type::Initial {
        ensure!(sessions.len() < MAX_SESSIONS, "too many connections");
        let id = transport::random_id()?;
        let mut quic = quiceh::accept(&id, None, info.to, info.from, config)?;
        transport::log_keys(&mut quic)?;
        quic.recv(datagram, info)?;
        sessions.push(Session {
            quic,
            ids: [header.dcid, id],
            h3: None,
            request_lines: HashMap::new(),
            replies: BTreeMap::new(),
        });
    }
    Ok(())
}

impl Session {
    /// Does all that is due. Returns whether the session lives on.
    fn turn(&mut self, socket: &UdpSocket, root: &Path) -> bool {
        self.quic.on_timeout();
        let open = self.quic.local_error().is_none() && self.quic.peer_error().is_none();
        if open
            && self.quic.is_established()
            && let Err(error) = self.serve(root)
        {
            eprintln!("closing a connection: {error:#}");
            // This fails only if quiceh has closed the connection already.
            self.quic.close(false, 1, b"").ok();
        }
        let flushed = transport::flush(socket, &mut self.quic);
        if let Err(error) = &flushed {
            eprintln!("dropping a connection: {error:#}");
        }
        if self.quic.is_closed() {
            let (local, peer) = (self.quic.local_error(), self.quic.peer_error());
            eprintln!("a connection ended: ours {local:?}, theirs {peer:?}");
        }
        flushed.is_ok() && !self.quic.is_closed()
    }

    fn serve(&mut self, root: &Path) -> Result<()> {
        if self.h3.is_none() && self.quic.application_proto() == H3.as_bytes() {
            let config = h3::Config::new()?;
            self.h3 = Some(h3::Connection::with_transport(&mut self.quic, &config)?);
        }
        let requests = match &mut self.h3 {
            Some(h3) => h3_requests(h3, &mut self.quic)?,
            None => self.raw_requests()?,
        };
        for (stream, path) in requests {
            self.replies.insert(stream, Reply::new(root, &path)?);
        }
        let (quic, h3) = (&mut self.quic, &mut self.h3);
        self.replies.retain(|&stream, reply| {
            let done = reply.advance(quic, h3.as_mut(), stream);
            !done.unwrap_or_else(|error| {
                eprintln!("giving up stream {stream}: {error:#}");
                quic.stream_shutdown(stream, Shutdown::Write, 1).ok();
                true
            })
        });
        Ok(())
    }

    fn raw_requests(&mut self) -> Result<Vec<(u64, String)>> {
        let mut requests = Vec::new();
        for stream in self.quic.readable() {
            let line = self.request_lines.entry(stream).or_default();
            let ended = transport::drain(&mut self.quic, stream, line)?;
            ensure!(line.len() <= MAX_REQUEST_LINE, "a request is too long");
            if ended {
                let path = str::from_utf8(line)?.trim_end().strip_prefix("GET ");
                requests.push((stream, path.context("a request is not GET")?.to_owned()));
                self.request_lines.remove(&stream);
            }
        }
        Ok(requests)
    }
}

fn h3_requests(h3: &mut h3::Connection, quic: &mut Connection) -> Result<Vec<(u64, String)>> {
    let mut requests = Vec::new();
    loop {
        match h3.poll(quic) {
            Ok((stream, Event::Headers { list, .. })) => {
                if let Some(path) = list.iter().find(|field| field.name() == b":path") {
                    requests.push((stream, String::from_utf8_lossy(path.value()).into_owned()));
                }
            }
            Ok(_) => {}
            Err(h3::Error::Done) => return Ok(requests),
            Err(error) => return Err(error).context("HTTP/3"),
        }
    }
}

impl Reply {
    fn new(root: &Path, path: &str) -> Result<Self> {
        let path = root.join(path.trim_start_matches('/')).canonicalize().ok();
        let path = path.filter(|path| path.starts_with(root) && path.is_file());
        let file = path.and_then(|path| File::open(path).ok());
        let metadata = file.as_ref().map(File::metadata).transpose()?;
        Ok(Self {
            file,
            len: metadata.map_or(0, |metadata| metadata.len()),
            sent: 0,
            headers_sent: false,
        })
    }

    /// Sends what fits. Returns whether the reply is complete.
    fn advance(
        &mut self,
        quic: &mut Connection,
        mut h3: Option<&mut h3::Connection>,
        stream: u64,
    ) -> Result<bool> {
        if let Some(h3) = &mut h3
            && !self.headers_sent
        {
            let status = if self.file.is_some() { b"200" } else { b"404" };
            let headers = [
                Header::new(b":status", status),
                Header::new(b"content-length", self.len.to_string().as_bytes()),
            ];
            match h3.send_response(quic, stream, &headers, self.len == 0) {
                Ok(()) if self.len == 0 => return Ok(true),
                Ok(()) => self.headers_sent = true,
                Err(h3::Error::StreamBlocked) => return Ok(false),
                Err(error) => return Err(error.into()),
            }
        }
        let file = self.file.as_ref().context("no such file")?;
        loop {
            // At least one byte is offered, so that quiceh notices when it is blocked.
            let room = quic.stream_capacity(stream)?.clamp(1, PIECE_LEN);
            let mut piece = vec![0; (self.len - self.sent).min(room as u64) as usize];
            file.read_exact_at(&mut piece, self.sent)?;
            let fin = self.sent + piece.len() as u64 == self.len;
            let written = match &mut h3 {
                Some(h3) => h3.send_body(quic, stream, &piece, fin),
                None => quic.stream_send(stream, &piece, fin).map_err(Into::into),
            };
            match written {
                Ok(len) if self.sent + len as u64 == self.len => return Ok(true),
                Ok(0) | Err(h3::Error::Done) => return Ok(false),
                Ok(len) => self.sent += len as u64,
                Err(error) => return Err(error.into()),
            }
        }
    }
}
