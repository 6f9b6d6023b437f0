//! A client that asks one question on each connection, and a server that answers it.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use revquic::early_key::KeyStore;
use revquic::{
    Addrs, ConfigBuilder, Connection, EarlyData, Handle, StreamId, StreamKind, Ticket, Version,
};
use revquic_fs0rtt::testing::Fixed;
use revquic_fs0rtt::{Client, KeyRecord, Verdict};
use revquic_sim::{
    ALPN, CLIENT_ADDR, HostId, Link, SERVER_ADDR, SERVER_NAME, Sim, client_config, pattern, secs,
    server_config,
};

pub const ANSWER: &[u8] = b"answer";
/// Real time that a loaded machine may take for what other threads do.
pub const PATIENCE: Duration = secs(300);

/// It takes several packets.
pub fn question() -> Vec<u8> {
    pattern(1, 3000).to_vec()
}

/// An unused copy of one key, which is so large that no test meets a false positive by chance.
pub fn keys() -> Arc<Fixed> {
    static KEYS: OnceLock<Arc<Fixed>> = OnceLock::new();
    KEYS.get_or_init(|| Fixed::new(400, 0.001)).copy()
}

pub fn client(version: Version) -> ConfigBuilder {
    static SCHEME: OnceLock<Arc<Client>> = OnceLock::new();
    client_config(version).early_key_client(SCHEME.get_or_init(Client::new).clone())
}

pub fn server(keys: Arc<dyn KeyStore>) -> ConfigBuilder {
    server_config().early_key_store(keys)
}

pub fn record_of(server: ConfigBuilder, version: Version) -> KeyRecord {
    let config = server.build().unwrap();
    config.key_record(SERVER_NAME, ALPN, version).unwrap()
}

/// The record of [`keys`].
pub fn record(version: Version) -> KeyRecord {
    record_of(server(keys()), version)
}

pub fn first_stream(conn: &Connection) -> StreamId {
    StreamId::new(if conn.version() == Version::Reverso {
        4
    } else {
        0
    })
    .unwrap()
}

pub fn ask(conn: &mut Connection) {
    let id = conn.stream_open(StreamKind::Bidi).unwrap();
    assert!(conn.stream_send(id, &question(), true).unwrap().fin);
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    /// The question went in 0-RTT, and was answered.
    Early,
    /// No 0-RTT was tried, and the question was answered after the handshake.
    Plain,
    /// The client asked again after [`Verdict::NeverAccepted`], and was answered.
    Resent,
    /// The connection works, but the application has to decide whether to ask again.
    Undecided(Verdict),
}

pub struct Net {
    pub sim: Sim,
    pub client: HostId,
    pub server: HostId,
    /// The server's connections that have read the question.
    pub served: HashSet<Handle>,
    /// From the start of the last connection to its outcome.
    pub took: Duration,
    last: Option<Handle>,
}

impl Net {
    pub fn new(client: ConfigBuilder, server: ConfigBuilder) -> Self {
        Self::over(Link::default(), 0, client, server)
    }

    pub fn over(link: Link, seed: u64, client: ConfigBuilder, server: ConfigBuilder) -> Self {
        let mut sim = Sim::new(seed);
        let client = sim.add_host(client.seed(seed).build().unwrap(), CLIENT_ADDR);
        let server = sim.add_host(server.seed(!seed).build().unwrap(), SERVER_ADDR);
        sim.join(client, server, link);
        Self {
            sim,
            client,
            server,
            served: HashSet::new(),
            took: Duration::ZERO,
            last: None,
        }
    }

    /// The client's newest connection.
    pub fn conn(&mut self) -> &mut Connection {
        let endpoint = &mut self.sim[self.client].endpoint;
        endpoint.get_mut(self.last.unwrap()).unwrap()
    }

    /// Starts a connection, and sends nothing yet.
    pub fn start(&mut self, record: Option<&KeyRecord>, ticket: Option<&Ticket>) {
        let (path, now) = (Addrs::new(CLIENT_ADDR, SERVER_ADDR), self.sim.now());
        let endpoint = &mut self.sim[self.client].endpoint;
        let handle = match (record, ticket) {
            (Some(record), _) => endpoint.connect_early(SERVER_NAME, path, record, ticket, now),
            (None, Some(ticket)) => endpoint.resume(SERVER_NAME, path, ticket, now),
            (None, None) => endpoint.connect(SERVER_NAME, path, now),
        };
        self.last = Some(handle.unwrap());
    }

    #[track_caller]
    pub fn request(&mut self, record: Option<&KeyRecord>) -> Outcome {
        self.start(record, None);
        self.ask_and_finish()
    }

    #[track_caller]
    pub fn ask_and_finish(&mut self) -> Outcome {
        if self.conn().is_in_early_data() {
            ask(self.conn());
        }
        self.finish()
    }

    /// Runs the newest connection to its outcome. Early data must have been written.
    #[track_caller]
    pub fn finish(&mut self) -> Outcome {
        let start = self.sim.now();
        self.run_until(|net| net.conn().is_established());
        let outcome = match (self.conn().early_data(), self.conn().early_key_verdict()) {
            (EarlyData::Accepted, Some(Verdict::Accepted)) => Outcome::Early,
            (EarlyData::None, None) => Outcome::Plain,
            (EarlyData::Rejected, Some(Verdict::NeverAccepted)) => Outcome::Resent,
            (EarlyData::Rejected, Some(verdict)) => {
                self.sim.run_for(secs(1));
                self.serve();
                return Outcome::Undecided(verdict);
            }
            other => panic!("{other:?}"),
        };
        if outcome != Outcome::Early {
            ask(self.conn());
        }
        self.wait_for_answer();
        self.took = self.sim.now() - start;
        outcome
    }

    #[track_caller]
    pub fn wait_for_answer(&mut self) {
        self.run_until(|net| {
            let id = first_stream(net.conn());
            let peek = net.sim[net.client].side(net.last.unwrap()).peek(id);
            peek.is_ok_and(|peek| peek.fin && peek.data == ANSWER)
        });
    }

    #[track_caller]
    pub fn run_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let deadline = self.sim.now() + secs(60);
        while !done(self) {
            let reason = self.conn().close_reason().cloned();
            assert!(reason.is_none() && self.sim.step(deadline), "{reason:?}");
            self.serve();
        }
    }

    pub fn serve(&mut self) {
        let now = self.sim.now();
        let host = &mut self.sim[self.server];
        host.endpoint.resume_handshakes(&mut host.bufs, now);
        for handle in host.endpoint.handles().collect::<Vec<_>>() {
            let id = first_stream(&host.side(handle));
            let peek = host.side(handle).peek(id);
            if let Some(peek) = peek.ok().filter(|peek| peek.fin)
                && self.served.insert(handle)
            {
                assert_eq!(peek.data, question());
                let _ = host.side(handle).stream_send(id, ANSWER, true);
            }
        }
    }

    pub fn server_verdicts(&self) -> Vec<Option<Verdict>> {
        let endpoint = &self.sim[self.server].endpoint;
        let verdict = |handle| endpoint.get(handle).unwrap().early_key_verdict();
        endpoint.handles().map(verdict).collect()
    }
}
