//! Two HTTP/3 ends on a simulated link. Either can be left out and played by hand.

use std::collections::BTreeMap;

use revquic::{CloseReason, StreamId, StreamKind, Version};
use revquic_h3::qpack::Encoder;
use revquic_h3::{ALPN, Config, Connection, ErrorCode, Event, Field};
use revquic_sim::{Pair, PairBuilder, Role, Side, secs};

pub type Pairs<'a> = &'a [(&'a str, &'a str)];

pub const GET: Pairs = &[
    (":method", "GET"),
    (":scheme", "https"),
    (":authority", "localhost"),
    (":path", "/"),
];
pub const POST: Pairs = &[
    (":method", "POST"),
    (":scheme", "https"),
    (":authority", "localhost"),
    (":path", "/"),
];
pub const OK: Pairs = &[(":status", "200")];

pub fn fields<'a>(pairs: &[(&'a str, &'a str)]) -> Vec<Field<'a>> {
    pairs
        .iter()
        .map(|&(name, value)| Field::new(name, value))
        .collect()
}

pub fn builder(version: Version) -> PairBuilder {
    Pair::builder(version).alpn(ALPN)
}

pub fn varint(value: u64) -> Vec<u8> {
    let mut bytes = vec![0; octets::varint_len(value)];
    octets::OctetsMut::with_slice(&mut bytes)
        .put_varint(value)
        .unwrap();
    bytes
}

pub fn frame(kind: u64, payload: &[u8]) -> Vec<u8> {
    [&varint(kind), &varint(payload.len() as u64), payload].concat()
}

pub fn data(payload: &[u8]) -> Vec<u8> {
    frame(0, payload)
}

/// A HEADERS frame with any fields, valid or not.
pub fn headers(pairs: Pairs<'_>) -> Vec<u8> {
    let mut section = Vec::new();
    Encoder::default().encode(0, &fields(pairs), &mut section, &mut Vec::new(), || 0);
    frame(1, &section)
}

pub struct End {
    /// `None` for an end that is played by hand.
    pub h3: Option<Connection>,
    pub events: Vec<Event>,
    pub bodies: BTreeMap<StreamId, Vec<u8>>,
    /// Whether bodies are read into `bodies` as they arrive.
    pub reads: bool,
}

pub struct Duo {
    pub pair: Pair,
    pub ends: [End; 2],
}

impl Duo {
    pub fn new(version: Version) -> Self {
        Self::with(builder(version), Config::default())
    }

    pub fn with(builder: PairBuilder, config: Config) -> Self {
        let mut duo = Self::over(builder.connect(), [Some(config); 2]);
        duo.settle();
        duo
    }

    /// Only `role` runs HTTP/3.
    pub fn only(role: Role, builder: PairBuilder, config: Config) -> Self {
        let mut duo = Self::over(
            builder.connect(),
            Role::BOTH.map(|end| (end == role).then_some(config)),
        );
        duo.settle();
        duo
    }

    pub fn over(pair: Pair, configs: [Option<Config>; 2]) -> Self {
        let ends = configs.map(|config| End {
            h3: config.as_ref().map(Connection::new),
            events: Vec::new(),
            bodies: BTreeMap::new(),
            reads: true,
        });
        Self { pair, ends }
    }

    pub fn end(&mut self, role: Role) -> &mut End {
        &mut self.ends[role as usize]
    }

    pub fn at(&mut self, role: Role) -> (&mut Connection, Side<'_>) {
        (
            self.ends[role as usize].h3.as_mut().unwrap(),
            self.pair.side(role),
        )
    }

    pub fn poll(&mut self) {
        let now = self.pair.now();
        for (role, end) in Role::BOTH.into_iter().zip(&mut self.ends) {
            let (Some(h3), Some(Side { conn, bufs })) = (&mut end.h3, self.pair.try_side(role))
            else {
                continue;
            };
            while let Some(event) = h3.poll(conn, bufs, now) {
                while let (Event::Body(stream), true) = (&event, end.reads) {
                    let data = h3.body_peek(conn, *stream, bufs).unwrap();
                    if data.is_empty() {
                        break;
                    }
                    end.bodies
                        .entry(*stream)
                        .or_default()
                        .extend_from_slice(data);
                    h3.body_consumed(conn, *stream, data.len(), bufs).unwrap();
                }
                end.events.push(event);
            }
            assert!(!h3.has_events());
        }
    }

    /// Runs for two virtual seconds.
    pub fn settle(&mut self) {
        let deadline = self.pair.now() + secs(2);
        self.poll();
        while self.pair.step(deadline) {
            self.poll();
        }
    }

    #[track_caller]
    pub fn run_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let deadline = self.pair.now() + secs(600);
        loop {
            self.poll();
            if done(self) {
                return;
            }
            self.poll();
            assert!(
                self.pair.step(deadline) || done(self),
                "stalled {}",
                self.pair.describe()
            );
        }
    }

    /// Settles, then takes the events of one stream as short words. Runs of `Body` count once.
    pub fn story(&mut self, role: Role, stream: StreamId) -> Vec<String> {
        self.settle();
        let events = self
            .end(role)
            .events
            .extract_if(.., |event| event.stream() == Some(stream));
        let mut words: Vec<_> = events.filter_map(word).collect();
        words.dedup_by(|a, b| a == b && a == "body");
        words
    }

    pub fn saw(&mut self, role: Role, test: impl Fn(&Event) -> bool) -> bool {
        self.end(role).events.iter().any(test)
    }

    /// Sends a request and lets it arrive.
    pub fn request(&mut self, pairs: Pairs<'_>, fin: bool) -> StreamId {
        let (h3, quic) = self.at(Role::Client);
        let stream = h3.send_request(quic.conn, &fields(pairs), fin).unwrap();
        self.settle();
        stream
    }

    pub fn respond(&mut self, stream: StreamId, pairs: Pairs<'_>, fin: bool) {
        let (h3, quic) = self.at(Role::Server);
        h3.send_response(quic.conn, stream, &fields(pairs), fin)
            .unwrap();
    }

    /// Sends all of `body`, waiting for `Writable` after each short write.
    pub fn send_body(&mut self, role: Role, stream: StreamId, mut body: &[u8], fin: bool) {
        loop {
            self.end(role)
                .events
                .retain(|event| !matches!(event, Event::Writable(_)));
            let (h3, quic) = self.at(role);
            let written = h3.send_body(quic.conn, stream, body, fin).unwrap();
            body = &body[written.len..];
            if body.is_empty() && written.fin == fin {
                return;
            }
            self.run_until(|duo| duo.saw(role, |event| matches!(event, Event::Writable(_))));
        }
    }

    /// Opens a stream by hand and writes to it.
    pub fn open_raw(&mut self, role: Role, kind: StreamKind, bytes: &[u8], fin: bool) -> StreamId {
        let stream = self.pair.side(role).stream_open(kind).unwrap();
        self.write_raw(role, stream, bytes, fin);
        stream
    }

    pub fn write_raw(&mut self, role: Role, stream: StreamId, bytes: &[u8], fin: bool) {
        assert_eq!(
            self.pair
                .side(role)
                .stream_send(stream, bytes, fin)
                .unwrap()
                .len,
            bytes.len()
        );
    }

    /// Settles, then returns the code with which `role` closed the connection, as its peer saw it.
    pub fn closed_by(&mut self, role: Role) -> Option<ErrorCode> {
        self.settle();
        match self.pair.side(role.peer()).close_reason()? {
            CloseReason::Application {
                by_peer: true,
                code,
                ..
            } => Some((*code).into()),
            other => panic!("closed otherwise: {other}"),
        }
    }

    /// Checks that the connection is up and that no request has left anything behind.
    #[track_caller]
    pub fn assert_clean(&mut self) {
        self.settle();
        for role in Role::BOTH {
            let (h3, quic) = self.at(role);
            assert_eq!(quic.close_reason(), None);
            assert_eq!(h3.request_count(), 0, "{role:?}");
            assert!(
                quic.stream_count() <= 6,
                "{role:?} has {} streams",
                quic.stream_count()
            );
        }
    }
}

fn word(event: Event) -> Option<String> {
    Some(match event {
        Event::Request { early: true, .. } => "early request".into(),
        Event::Request { .. } => "request".into(),
        Event::Interim { headers, .. } => format!("interim {}", headers.status()?),
        Event::Response { headers, .. } => format!("response {}", headers.status()?),
        Event::Body(_) => "body".into(),
        Event::Trailers { headers, .. } => format!("trailers {headers:?}"),
        Event::End(_) => "end".into(),
        Event::Reset { error, .. } => format!("{error:?}"),
        Event::Stopped(_, code) => format!("stopped {code}"),
        Event::PriorityUpdate { priority, .. } => priority.to_string(),
        Event::Datagram { payload, .. } => format!("datagram {}", payload.escape_ascii()),
        _ => return None,
    })
}
