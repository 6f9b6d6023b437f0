//! Downloads every URL at once on one connection.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::Write;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use quiceh::Connection;
use quiceh::h3::{self, Event, Header, NameValue};

use crate::transport::{self, H3, HQ};

#[derive(clap::Args)]
pub struct Options {
    /// https://HOST:PORT/PATH, all on one server
    #[arg(required = true)]
    urls: Vec<String>,
    /// The application protocol
    #[arg(long, default_value = H3, value_parser = [H3, HQ])]
    alpn: String,
    /// Where each file is saved, under the last part of its path
    #[arg(long)]
    output_dir: PathBuf,
    /// Verify the server against this PEM file; without it nothing is verified
    #[arg(long)]
    cacert: Option<PathBuf>,
    /// Give up after this many seconds
    #[arg(long, default_value_t = 60)]
    max_time: u32,
}

struct Downloads<'a> {
    options: &'a Options,
    authority: &'a str,
    waiting: VecDeque<&'a str>,
    active: HashMap<u64, File>,
    h3: Option<h3::Connection>,
    next_stream: u64,
}

pub fn run(options: &Options) -> Result<()> {
    let mut downloads = Downloads::new(options)?;
    let remote = resolve(downloads.authority)?;
    let socket = transport::socket_towards(remote)?;
    let mut config = transport::config(&[&options.alpn])?;
    config.verify_peer(options.cacert.is_some());
    if let Some(path) = &options.cacert {
        config
            .load_verify_locations_from_file(transport::path_text(path)?)
            .with_context(|| format!("cannot load {}", path.display()))?;
    }
    let host = downloads.authority.rsplit_once(':').map(|(host, _)| host);
    let name = host.filter(|_| downloads.authority.parse::<SocketAddr>().is_err());
    let id = transport::random_id()?;
    let mut quic = quiceh::connect(name, &id, socket.local_addr()?, remote, &config)?;
    transport::log_keys(&mut quic)?;

    let deadline = Instant::now() + Duration::from_secs(options.max_time.into());
    while !(downloads.waiting.is_empty() && downloads.active.is_empty()) {
        transport::flush(&socket, &mut quic)?;
        if let Some(error) = quic.peer_error() {
            bail!("the server closed the connection: {error}");
        }
        if let Some(error) = quic.local_error() {
            bail!("quiceh closed the connection: {error}");
        }
        let left = deadline.saturating_duration_since(Instant::now());
        ensure!(!left.is_zero() && !quic.is_closed(), "timed out");
        let wait = quic.timeout().map_or(left, |wait| wait.min(left));
        transport::receive(&socket, Some(wait), |datagram, info| {
            if let Err(error) = quic.recv(datagram, info) {
                eprintln!("quiceh refused a datagram: {error}");
            }
            Ok(())
        })?;
        quic.on_timeout();
        if quic.is_established() {
            downloads.advance(&mut quic)?;
        }
    }
    let no_error = if options.alpn == H3 { 0x100 } else { 0 };
    // This fails only if the connection is closing already.
    quic.close(true, no_error, b"").ok();
    transport::flush(&socket, &mut quic)?;
    let (files, version) = (options.urls.len(), quic.version());
    println!(
        "{files} files over {} in version {version:#010x}",
        options.alpn
    );
    Ok(())
}

fn resolve(authority: &str) -> Result<SocketAddr> {
    let addresses = authority.to_socket_addrs();
    let addresses = addresses.with_context(|| format!("cannot resolve {authority}"))?;
    addresses
        .min_by_key(SocketAddr::is_ipv6)
        .with_context(|| format!("{authority} has no address"))
}

fn split_url(url: &str) -> Result<(&str, &str)> {
    url.strip_prefix("https://")
        .and_then(|rest| Some(rest.split_at(rest.find('/')?)))
        .with_context(|| format!("{url} is not of the form https://HOST:PORT/PATH"))
}

impl<'a> Downloads<'a> {
    fn new(options: &'a Options) -> Result<Self> {
        let (authority, _) = split_url(&options.urls[0])?;
        let mut waiting = VecDeque::new();
        for url in &options.urls {
            let (server, path) = split_url(url)?;
            ensure!(server == authority, "{url} is not on {authority}");
            waiting.push_back(path);
        }
        std::fs::create_dir_all(&options.output_dir)?;
        Ok(Self {
            options,
            authority,
            waiting,
            active: HashMap::new(),
            h3: None,
            // VReverso has no stream 0.
            next_stream: 4,
        })
    }

    fn advance(&mut self, quic: &mut Connection) -> Result<()> {
        if self.options.alpn == H3 && self.h3.is_none() {
            self.h3 = Some(h3::Connection::with_transport(quic, &h3::Config::new()?)?);
        }
        match &mut self.h3 {
            Some(h3) => read_responses(h3, quic, &mut self.active)?,
            None => read_streams(quic, &mut self.active)?,
        }
        while let Some(&path) = self.waiting.front()
            && let Some(stream) = self.request(quic, path)?
        {
            self.waiting.pop_front();
            let name = path.rsplit('/').next().unwrap_or(path);
            let target = self.options.output_dir.join(name);
            let file = File::create(&target);
            let file = file.with_context(|| format!("cannot create {}", target.display()))?;
            self.active.insert(stream, file);
        }
        Ok(())
    }

    /// Returns the stream of the request, or `None` if it has to wait.
    fn request(&mut self, quic: &mut Connection, path: &str) -> Result<Option<u64>> {
        if quic.peer_streams_left_bidi() == 0 {
            return Ok(None);
        }
        if let Some(h3) = &mut self.h3 {
            let headers = [
                Header::new(b":method", b"GET"),
                Header::new(b":scheme", b"https"),
                Header::new(b":authority", self.authority.as_bytes()),
                Header::new(b":path", path.as_bytes()),
            ];
            return match h3.send_request(quic, &headers, true) {
                Ok(stream) => Ok(Some(stream)),
                Err(h3::Error::StreamBlocked) => Ok(None),
                Err(h3::Error::TransportError(quiceh::Error::StreamLimit)) => Ok(None),
                Err(error) => Err(error.into()),
            };
        }
        let (stream, line) = (self.next_stream, format!("GET {path}\r\n"));
        // An empty write opens the stream, so that the line can wait until it fits whole.
        match quic.stream_send(stream, b"", false) {
            Ok(_) if quic.stream_capacity(stream)? >= line.len() => {}
            Ok(_) | Err(quiceh::Error::StreamLimit) => return Ok(None),
            Err(error) => return Err(error.into()),
        }
        quic.stream_send(stream, line.as_bytes(), true)?;
        self.next_stream += 4;
        Ok(Some(stream))
    }
}

fn read_streams(quic: &mut Connection, active: &mut HashMap<u64, File>) -> Result<()> {
    for stream in quic.readable() {
        if let Some(file) = active.get_mut(&stream)
            && transport::drain(quic, stream, file)?
        {
            active.remove(&stream);
        }
    }
    Ok(())
}

fn read_responses(
    h3: &mut h3::Connection,
    quic: &mut Connection,
    active: &mut HashMap<u64, File>,
) -> Result<()> {
    loop {
        match h3.poll(quic) {
            Ok((stream, Event::Headers { list, .. })) => {
                if let Some(status) = list.iter().find(|field| field.name() == b":status") {
                    let status = status.value().escape_ascii().to_string();
                    ensure!(status == "200", "status {status} on stream {stream}");
                }
            }
            Ok((stream, Event::Data)) => {
                let file = active.get_mut(&stream).context("a body after its end")?;
                read_body(h3, quic, stream, file)?;
            }
            Ok((stream, Event::Finished)) => drop(active.remove(&stream)),
            Ok((stream, Event::Reset(code))) => bail!("stream {stream} was reset with {code:#x}"),
            Ok(_) => {}
            Err(h3::Error::Done) => return Ok(()),
            Err(error) => return Err(error).context("HTTP/3"),
        }
    }
}

fn read_body(
    h3: &mut h3::Connection,
    quic: &mut Connection,
    stream: u64,
    file: &mut File,
) -> Result<()> {
    loop {
        let len = match h3.body_peek(quic, stream) {
            Ok((data, _)) => file.write_all(data).map(|()| data.len())?,
            Err(h3::Error::Done) => return Ok(()),
            Err(error) => return Err(error).context("cannot read a body"),
        };
        h3.body_consumed(quic, stream, len)?;
    }
}
