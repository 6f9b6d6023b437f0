//! Downloads `REQUESTS` into `DOWNLOADS`.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::net::SocketAddr;
use std::time::Instant;

use revquic::{Addrs, AppRecvBufMap, Config, Connection, Event, StreamId, Ticket, Trust};
use revquic_apps::net::{EventLoop, Socket, SocketOptions};
use url::Url;

use crate::Result;
use crate::http::{Http, Step};
use crate::settings::{Case, folder, variable};

/// How far into the download the client updates its keys or moves.
const DISTURB_AFTER: u64 = 50_000;

pub fn run(case: Case) -> Result {
    let requests = variable("REQUESTS").unwrap_or_default();
    let parse = |text| Url::parse(text).map_err(|error| format!("{text}: {error}").into());
    let urls = requests
        .split_whitespace()
        .map(parse)
        .collect::<Result<Vec<_>>>()?;
    if urls.is_empty() {
        return Err("set REQUESTS to one or more URLs".into());
    }

    let trust = Trust::from_pem_file(folder("CERTS").join("ca.pem"))?;
    let mut builder = case.configure(Config::client(trust, &[case.protocol()?.alpn()]))?;
    if case == Case::Transfer {
        // The case asks for windows that must be raised along the way.
        builder = builder
            .stream_window(64 << 10, 1 << 20)
            .connection_window(128 << 10, 2 << 20);
    }
    let config = builder.build()?;

    let batches: Vec<_> = match case {
        Case::MultiConnect => urls.chunks(1).collect(),
        Case::Resumption | Case::ZeroRtt if urls.len() > 1 => vec![&urls[..1], &urls[1..]],
        _ => vec![&urls],
    };
    let mut ticket = None;
    for batch in batches {
        let wants_ticket = matches!(case, Case::Resumption | Case::ZeroRtt) && ticket.is_none();
        let quic = Download::start(case, &config, batch, ticket.take())?.run(wants_ticket)?;
        ticket = quic.ticket().filter(|_| wants_ticket);
    }
    Ok(())
}

/// One connection and the files that it brings.
struct Download<'u> {
    net: EventLoop,
    quic: Connection,
    bufs: AppRecvBufMap,
    http: Box<dyn Http>,
    waiting: VecDeque<&'u Url>,
    active: BTreeMap<StreamId, (&'u Url, File)>,
    has_ticket: bool,
    /// The case, until its key update or migration has been started.
    disturbance: Option<Case>,
}

impl<'u> Download<'u> {
    fn start(case: Case, config: &Config, urls: &'u [Url], ticket: Option<Ticket>) -> Result<Self> {
        let url = &urls[0];
        let found = url
            .socket_addrs(|| None)
            .map_err(|error| format!("{url}: {error}"))?;
        let remote = *found
            .first()
            .ok_or_else(|| format!("{url}: the host has no address"))?;
        let name = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let socket = Socket::connect(remote, &SocketOptions::default())?;
        let path = Addrs::new(socket.local_addr(), remote);
        let quic = match ticket {
            Some(ticket) => revquic::resume(config, name, path, &ticket, Instant::now())?,
            None => revquic::connect(config, name, path, Instant::now())?,
        };
        Ok(Self {
            net: EventLoop::new(socket)?,
            quic,
            bufs: AppRecvBufMap::default(),
            http: case.protocol()?.start(),
            waiting: urls.iter().collect(),
            active: BTreeMap::new(),
            has_ticket: false,
            disturbance: Some(case),
        })
    }

    fn run(mut self, wants_ticket: bool) -> Result<Connection> {
        let mut now = Instant::now();
        loop {
            while let Some(step) = self.http.step(&mut self.quic, &mut self.bufs, now) {
                self.handle(step)?;
            }
            if self.is_done() && (self.has_ticket || !wants_ticket) {
                break;
            }
            self.request_more()?;
            self.disturb(now)?;
            now = self.net.turn(&mut self.quic, &mut self.bufs, None)?;
        }
        self.http.finish(&mut self.quic, now);
        self.net.flush(&mut self.quic)?;
        Ok(self.quic)
    }

    fn is_done(&self) -> bool {
        self.waiting.is_empty() && self.active.is_empty()
    }

    fn handle(&mut self, step: Step) -> Result {
        match step {
            Step::Body(id) => {
                if let Some((url, file)) = self.active.get_mut(&id) {
                    let saved = self.http.save(&mut self.quic, id, &mut self.bufs, file);
                    saved.map_err(|error| format!("{url}: {error}"))?;
                }
            }
            Step::End(id) => drop(self.active.remove(&id)),
            Step::Failed(id, cause) => return Err(format!("stream {id}: {cause}").into()),
            Step::Transport(Event::Ticket) => self.has_ticket = true,
            Step::Transport(Event::EarlyDataRejected) => {
                self.waiting.extend(
                    std::mem::take(&mut self.active)
                        .into_values()
                        .map(|(url, _)| url),
                );
            }
            Step::Transport(Event::Closed(reason)) => return Err(reason.to_string().into()),
            Step::Request(..) | Step::Writable(_) | Step::Transport(_) => {}
        }
        Ok(())
    }

    fn request_more(&mut self) -> Result {
        while let Some(&url) = self.waiting.front() {
            let Some(id) = self.http.get(&mut self.quic, url)? else {
                break;
            };
            self.waiting.pop_front();
            // Parsing has resolved any "." and "..", so the last segment is a plain name.
            let path = folder("DOWNLOADS").join(url.path().rsplit('/').next().unwrap_or_default());
            let file =
                File::create(&path).map_err(|error| format!("{}: {error}", path.display()))?;
            self.active.insert(id, (url, file));
        }
        Ok(())
    }

    /// Both calls refuse until the peer has done its part, so they are tried again each turn.
    fn disturb(&mut self, now: Instant) -> Result {
        if self.quic.stats().stream_bytes < DISTURB_AFTER {
            return Ok(());
        }
        let started = match self.disturbance {
            Some(Case::KeyUpdate) => self.quic.update_keys().is_ok(),
            Some(Case::Migration) => self.migrate(self.quic.path().remote, now)?,
            _ => true,
        };
        self.disturbance.take_if(|_| started);
        Ok(())
    }

    fn migrate(&mut self, remote: SocketAddr, now: Instant) -> Result<bool> {
        let socket = Socket::connect(remote, &SocketOptions::default())?;
        let moved = self.quic.migrate(socket.local_addr(), now).is_ok();
        if moved {
            self.net.add_socket(socket)?;
        }
        Ok(moved)
    }
}
