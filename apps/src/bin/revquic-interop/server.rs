//! Serves the files of `WWW` until it is killed.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Instant, SystemTime};

use revquic::{
    AppRecvBufMap, Config, Connection, Endpoint, Event, Identity, RetryPolicy, StreamId,
};
use revquic_apps::chunks::ChunkPool;
use revquic_apps::net::{EventLoop, Socket, SocketOptions};
use revquic_apps::root::Root;

use crate::Result;
use crate::http::{Http, Step};
use crate::settings::{Case, folder, variable};

/// The server's own names in the runner's network, on a second port.
const PREFERRED_ADDRESSES: &str = "server4:4433 server6:4433";

pub fn run(case: Case) -> Result {
    let protocol = case.protocol()?;
    let certs = folder("CERTS");
    let identity = Identity::from_pem_files(certs.join("cert.pem"), certs.join("priv.key"))?;
    let www = folder("WWW");
    let root = Root::new(&www).map_err(|error| format!("{}: {error}", www.display()))?;

    let mut net = EventLoop::new(bind(listen_address()?, &SocketOptions::default())?)?;
    let mut builder = case.configure(Config::server(identity, &[protocol.alpn()]))?;
    if case == Case::Retry {
        builder = builder.retry(RetryPolicy::Always);
    }
    if case == Case::PreferredAddress {
        // A relay without namespaces can stand in the new path only by sharing its address.
        let mut options = SocketOptions::default();
        options.reuse_address = true;
        let names = variable("PREFERRED_ADDRESS").unwrap_or_else(|| PREFERRED_ADDRESSES.into());
        for name in names.split_whitespace() {
            let mut found = name
                .to_socket_addrs()
                .map_err(|error| format!("{name}: {error}"))?;
            let address = found
                .next()
                .ok_or_else(|| format!("{name} has no address"))?;
            net.add_socket(bind(address, &options)?)?;
            builder = builder.preferred_address(address);
        }
    }

    let mut endpoint = Endpoint::new(builder.build()?, Instant::now(), SystemTime::now());
    let mut site = Site {
        root,
        chunks: ChunkPool::default(),
        bufs: AppRecvBufMap::default(),
    };
    let mut sessions = HashMap::new();
    loop {
        let now = net.turn(&mut endpoint, &mut site.bufs, None)?;
        while let Some(handle) = endpoint.poll_ready() {
            let Some(quic) = endpoint.get_mut(handle) else {
                continue;
            };
            let session = sessions.entry(handle).or_insert_with(|| Session {
                http: protocol.start(),
                replies: HashMap::new(),
            });
            if !session.serve(quic, &mut site, now) {
                sessions.remove(&handle);
                endpoint.release(handle);
            }
        }
    }
}

fn listen_address() -> Result<SocketAddr> {
    let ip = variable("IP").map_or(Ok(IpAddr::from(Ipv6Addr::UNSPECIFIED)), |ip| ip.parse());
    let port = variable("PORT").map_or(Ok(443), |port| port.parse());
    Ok(SocketAddr::new(
        ip.map_err(|error| format!("IP: {error}"))?,
        port.map_err(|error| format!("PORT: {error}"))?,
    ))
}

fn bind(address: SocketAddr, options: &SocketOptions) -> Result<Socket> {
    Ok(Socket::bind(address, options)
        .map_err(|error| format!("cannot listen on {address}: {error}"))?)
}

/// What all connections share.
struct Site {
    root: Root,
    chunks: ChunkPool,
    bufs: AppRecvBufMap,
}

struct Reply {
    file: File,
    len: u64,
    sent: u64,
}

struct Session {
    http: Box<dyn Http>,
    replies: HashMap<StreamId, Reply>,
}

impl Session {
    /// Handles all events, and returns whether the connection is still open.
    fn serve(&mut self, quic: &mut Connection, site: &mut Site, now: Instant) -> bool {
        while let Some(step) = self.http.step(quic, &mut site.bufs, now) {
            let (id, result) = match step {
                Step::Request(id, path) => (id, self.answer(quic, id, &path, site)),
                Step::Writable(id) => (id, self.send_more(quic, id, site)),
                Step::Body(id) => (id, Err("a GET has no body".into())),
                Step::Failed(id, cause) => (id, Err(cause.into())),
                Step::Transport(Event::Closed(reason)) => {
                    eprintln!("{}: {reason}", quic.path().remote);
                    return false;
                }
                Step::End(_) | Step::Transport(_) => continue,
            };
            if let Err(error) = result {
                eprintln!("{}: stream {id}: {error}", quic.path().remote);
                self.replies.remove(&id);
                self.http.abandon(quic, id);
            }
        }
        true
    }

    fn answer(
        &mut self,
        quic: &mut Connection,
        id: StreamId,
        path: &[u8],
        site: &mut Site,
    ) -> Result {
        let name = Path::new(OsStr::from_bytes(path.strip_prefix(b"/").unwrap_or(path)));
        let file = site
            .root
            .open(name)
            .map_err(|error| format!("{name:?}: {error}"))?;
        let len = file.metadata()?.len();
        self.http.start_response(quic, id)?;
        self.replies.insert(id, Reply { file, len, sent: 0 });
        self.send_more(quic, id, site)
    }

    fn send_more(&mut self, quic: &mut Connection, id: StreamId, site: &mut Site) -> Result {
        while let Some(reply) = self.replies.get_mut(&id) {
            let capacity = self.http.capacity(quic, id)?;
            if capacity == 0 {
                break;
            }
            let chunk = site.chunks.read_at(&reply.file, reply.sent, capacity)?;
            reply.sent += chunk.len() as u64;
            let fin = reply.sent >= reply.len;
            if chunk.is_empty() && !fin {
                return Err("the file shrank".into());
            }
            self.http.write(quic, id, chunk, fin)?;
            if fin {
                self.replies.remove(&id);
            }
        }
        Ok(())
    }
}
