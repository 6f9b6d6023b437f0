//! One client and one server.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use revquic::{
    Addrs, AppRecvBufMap, Config, ConfigBuilder, Connection, EndpointOptions, Event, Handle, Peek,
    ReadError, StreamId, StreamKind, Ticket, Version,
};

use crate::{
    ALPN, CLIENT_ADDR, Delivery, Host, HostId, KeyLog, Link, LinkId, SERVER_ADDR, SERVER_NAME, Sim,
    identity, pattern, secs, trust,
};

/// Virtual time after which waiting counts as a stall.
const PATIENCE: Duration = secs(600);

/// One end of a [`Pair`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// The end that connects.
    Client,
    /// The end that accepts.
    Server,
}

impl Role {
    /// Both ends.
    pub const BOTH: [Self; 2] = [Self::Client, Self::Server];

    /// The other end.
    pub fn peer(self) -> Self {
        match self {
            Self::Client => Self::Server,
            Self::Server => Self::Client,
        }
    }
}

/// A connection together with its buffers. It dereferences to the connection.
pub struct Side<'a> {
    /// The connection.
    pub conn: &'a mut Connection,
    /// The buffers of its host.
    pub bufs: &'a mut AppRecvBufMap,
}

impl<'a> Side<'a> {
    /// `stream_peek` with the right buffers.
    pub fn peek(self, id: StreamId) -> Result<Peek<'a>, ReadError> {
        self.conn.stream_peek(id, self.bufs)
    }

    /// `stream_consumed` with the right buffers.
    pub fn consume(&mut self, id: StreamId, len: usize) -> Result<(), ReadError> {
        self.conn.stream_consumed(id, len, self.bufs)
    }

    /// Consumes all that is readable, and tells whether the stream ends there.
    pub fn read(&mut self, id: StreamId) -> Result<(Vec<u8>, bool), ReadError> {
        let peek = self.conn.stream_peek(id, self.bufs)?;
        let read = (peek.data.to_vec(), peek.fin);
        self.consume(id, read.0.len())?;
        Ok(read)
    }

    /// Takes the events that are waiting.
    pub fn events(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| self.conn.poll_event()).collect()
    }
}

impl Deref for Side<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.conn
    }
}

impl DerefMut for Side<'_> {
    fn deref_mut(&mut self) -> &mut Connection {
        self.conn
    }
}

type Edit = Box<dyn FnOnce(ConfigBuilder) -> ConfigBuilder>;

/// Sets up a [`Pair`].
#[must_use]
pub struct PairBuilder {
    version: Version,
    seed: u64,
    link: Link,
    delivery: Delivery,
    alpn: Vec<u8>,
    server_options: EndpointOptions,
    bases: [Option<ConfigBuilder>; 2],
    edits: [Vec<Edit>; 2],
}

impl PairBuilder {
    /// Seeds the network and both transports. The default is 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// The link in each direction.
    pub fn link(mut self, link: Link) -> Self {
        self.link = link;
        self
    }

    /// How both hosts send and receive.
    pub fn delivery(mut self, delivery: Delivery) -> Self {
        self.delivery = delivery;
        self
    }

    /// The application protocol, in place of [`ALPN`].
    pub fn alpn(mut self, alpn: &[u8]) -> Self {
        self.alpn = alpn.to_vec();
        self
    }

    /// Changes the client's configuration.
    pub fn client(mut self, edit: impl FnOnce(ConfigBuilder) -> ConfigBuilder + 'static) -> Self {
        self.edits[0].push(Box::new(edit));
        self
    }

    /// Changes the server's configuration.
    pub fn server(mut self, edit: impl FnOnce(ConfigBuilder) -> ConfigBuilder + 'static) -> Self {
        self.edits[1].push(Box::new(edit));
        self
    }

    /// Changes both configurations.
    pub fn both(self, edit: impl FnOnce(ConfigBuilder) -> ConfigBuilder + Clone + 'static) -> Self {
        self.client(edit.clone()).server(edit)
    }

    /// Starts the client's configuration from `base`, whose versions, trust and ALPN stay.
    pub fn client_base(mut self, base: ConfigBuilder) -> Self {
        self.bases[0] = Some(base);
        self
    }

    /// Starts the server's configuration from `base`, whose identity and ALPN stay.
    pub fn server_base(mut self, base: ConfigBuilder) -> Self {
        self.bases[1] = Some(base);
        self
    }

    /// Options for the server's endpoint.
    pub fn server_options(mut self, options: EndpointOptions) -> Self {
        self.server_options = options;
        self
    }

    /// A pair whose client has a connection but has not sent anything yet.
    #[track_caller]
    pub fn start(self) -> Pair {
        let key_log = KeyLog::default();
        let build = |base: ConfigBuilder, edits: Vec<Edit>, seed| {
            let base = base.seed(seed).key_log(key_log.sink());
            let edited = edits.into_iter().fold(base, |config, edit| edit(config));
            edited.build().expect("a valid configuration")
        };
        let ([client, server], [client_edits, server_edits]) = (self.bases, self.edits);
        let alpn = [&self.alpn[..]];
        let client =
            client.unwrap_or_else(|| Config::client(trust(), &alpn).versions(&[self.version]));
        let server = server.unwrap_or_else(|| Config::server(identity(), &alpn));
        let client_config = build(client, client_edits, self.seed);
        let server_config = build(server, server_edits, !self.seed);

        let mut sim = Sim::new(self.seed);
        let client_host = sim.add_host(client_config.clone(), CLIENT_ADDR);
        let server_host =
            sim.add_host_with(server_config.clone(), self.server_options, SERVER_ADDR);
        sim[client_host].delivery = self.delivery;
        sim[server_host].delivery = self.delivery;
        let (uplink, downlink) = sim.join(client_host, server_host, self.link);
        Pair {
            client_handle: sim.connect(client_host, server_host),
            server_handle: None,
            earlier: Vec::new(),
            sim,
            client_host,
            server_host,
            uplink,
            downlink,
            client_config,
            server_config,
            key_log,
        }
    }

    /// A pair that has finished its handshake. No event has been taken from either side.
    #[track_caller]
    pub fn connect(self) -> Pair {
        let mut pair = self.start();
        pair.handshake();
        pair
    }
}

/// A client and a server with one connection between them. It dereferences to its [`Sim`].
pub struct Pair {
    /// The network.
    pub sim: Sim,
    /// The host at [`CLIENT_ADDR`].
    pub client_host: HostId,
    /// The host at [`SERVER_ADDR`].
    pub server_host: HostId,
    /// The link from the client to the server.
    pub uplink: LinkId,
    /// The link from the server to the client.
    pub downlink: LinkId,
    /// The client's configuration.
    pub client_config: Config,
    /// The server's configuration.
    pub server_config: Config,
    /// The TLS secrets of both sides.
    pub key_log: KeyLog,
    client_handle: Handle,
    server_handle: Option<Handle>,
    /// The server's connections from before the last `reconnect`.
    earlier: Vec<Handle>,
}

impl Pair {
    /// A connected pair with the default configurations on a faultless link.
    #[track_caller]
    pub fn new(version: Version) -> Self {
        Self::builder(version).connect()
    }

    /// A pair to set up, whose client speaks only `version`.
    pub fn builder(version: Version) -> PairBuilder {
        PairBuilder {
            version,
            seed: 0,
            link: Link::default(),
            delivery: Delivery::default(),
            alpn: ALPN.to_vec(),
            server_options: EndpointOptions::default(),
            bases: [None, None],
            edits: [Vec::new(), Vec::new()],
        }
    }

    /// The host of one end.
    pub fn host(&mut self, role: Role) -> &mut Host {
        match role {
            Role::Client => &mut self.sim[self.client_host],
            Role::Server => &mut self.sim[self.server_host],
        }
    }

    /// The connection's handle at one end. The server has none until it accepts the connection.
    pub fn handle(&mut self, role: Role) -> Option<Handle> {
        if role == Role::Client {
            return Some(self.client_handle);
        }
        let endpoint = &self.sim[self.server_host].endpoint;
        let established = |handle| {
            endpoint
                .get(handle)
                .is_some_and(|conn| conn.is_established())
        };
        if !self.server_handle.is_some_and(established) {
            // A damaged Initial can leave the server with a second connection that leads nowhere.
            let new = || {
                endpoint
                    .handles()
                    .filter(|handle| !self.earlier.contains(handle))
            };
            let best = new().find(|&handle| established(handle));
            self.server_handle = best.or(self.server_handle).or_else(|| new().next());
        }
        self.server_handle
    }

    /// One end, if it has the connection.
    pub fn try_side(&mut self, role: Role) -> Option<Side<'_>> {
        let handle = self.handle(role)?;
        let host = self.host(role);
        Some(Side {
            conn: host.endpoint.get_mut(handle)?,
            bufs: &mut host.bufs,
        })
    }

    /// One end. Panics if it does not have the connection.
    #[track_caller]
    pub fn side(&mut self, role: Role) -> Side<'_> {
        self.try_side(role).expect("a connection at this end")
    }

    /// The client's end.
    #[track_caller]
    pub fn client(&mut self) -> Side<'_> {
        self.side(Role::Client)
    }

    /// The server's end. Panics if the server has not accepted the connection.
    #[track_caller]
    pub fn server(&mut self) -> Side<'_> {
        self.side(Role::Server)
    }

    /// Makes both directions behave like `link` from now on.
    pub fn set_links(&mut self, link: Link) {
        *self.sim.link(self.uplink) = link;
        *self.sim.link(self.downlink) = link;
    }

    /// Starts a new connection, with `ticket` if given, and refers to that one from now on. The
    /// earlier one is left as it is. Nothing is sent yet.
    #[track_caller]
    pub fn reconnect(&mut self, ticket: Option<&Ticket>) {
        self.earlier = self.sim[self.server_host].endpoint.handles().collect();
        self.server_handle = None;
        let (path, now) = (Addrs::new(CLIENT_ADDR, SERVER_ADDR), self.now());
        let endpoint = &mut self.sim[self.client_host].endpoint;
        let handle = match ticket {
            Some(ticket) => endpoint.resume(SERVER_NAME, path, ticket, now),
            None => endpoint.connect(SERVER_NAME, path, now),
        };
        self.client_handle = handle.expect("a new connection");
    }

    /// Runs until both ends are established.
    #[track_caller]
    pub fn handshake(&mut self) {
        self.run_until(|pair| {
            let established = |role| {
                pair.try_side(role)
                    .is_some_and(|side| side.is_established())
            };
            Role::BOTH.into_iter().all(established)
        });
    }

    /// Calls `done` before every step until it returns true. Returns false if `limit` passes first.
    #[must_use]
    pub fn run_within(&mut self, limit: Duration, mut done: impl FnMut(&mut Self) -> bool) -> bool {
        let deadline = self.now() + limit;
        while !done(self) {
            if !self.sim.step(deadline) {
                return done(self);
            }
        }
        true
    }

    /// Calls `done` before every step until it returns true. Panics after ten virtual minutes.
    #[track_caller]
    pub fn run_until(&mut self, done: impl FnMut(&mut Self) -> bool) {
        let finished = self.run_within(PATIENCE, done);
        assert!(finished, "stalled\n{}", self.describe());
    }

    /// Runs until `role` has an event that `wanted` accepts. The events before it are discarded.
    #[track_caller]
    pub fn wait_for(&mut self, role: Role, mut wanted: impl FnMut(&Event) -> bool) -> Event {
        let mut found = None;
        self.run_until(|pair| {
            if let Some(mut side) = pair.try_side(role) {
                found = std::iter::from_fn(|| side.poll_event()).find(&mut wanted);
            }
            found.is_some()
        });
        found.expect("set when the run ends")
    }

    /// Sends `len` bytes from `from` on a new unidirectional stream, checks that exactly those
    /// arrive, and returns how long that took. Takes no events.
    #[track_caller]
    pub fn transfer(&mut self, from: Role, len: usize) -> Duration {
        let start = self.now();
        let id = self
            .side(from)
            .stream_open(StreamKind::Uni)
            .expect("a new stream");
        let data = pattern(id.get(), len);
        let (mut unsent, mut fin_sent, mut received) = (data.clone(), false, 0);
        self.run_until(|pair| {
            if !fin_sent {
                match pair.side(from).stream_send_shared(id, &mut unsent, true) {
                    Ok(written) => fin_sent = written.fin,
                    Err(error) => panic!("write failed: {error}\n{}", pair.describe()),
                }
            }
            let (count, fin) = match pair.try_side(from.peer()).map(|side| side.peek(id)) {
                None | Some(Err(ReadError::UnknownStream)) => return false,
                Some(Err(error)) => panic!("read failed: {error}"),
                Some(Ok(peek)) => {
                    assert!(
                        data[received..].starts_with(peek.data),
                        "wrong bytes after {received}"
                    );
                    (peek.data.len(), peek.fin)
                }
            };
            pair.side(from.peer())
                .consume(id, count)
                .expect("peeked bytes");
            received += count;
            fin
        });
        assert_eq!(received, len, "the stream ended early");
        self.now() - start
    }

    /// The state of both ends, for the message of a failed test.
    pub fn describe(&mut self) -> String {
        let lines = Role::BOTH.map(|role| match self.try_side(role) {
            Some(side) => format!(
                "{role:?}: closed by {:?}, {:?}",
                side.close_reason(),
                side.stats()
            ),
            None => format!("{role:?}: no connection"),
        });
        format!("at {:?}\n{}", self.elapsed(), lines.join("\n"))
    }
}

impl Deref for Pair {
    type Target = Sim;

    fn deref(&self) -> &Sim {
        &self.sim
    }
}

impl DerefMut for Pair {
    fn deref_mut(&mut self) -> &mut Sim {
        &mut self.sim
    }
}
