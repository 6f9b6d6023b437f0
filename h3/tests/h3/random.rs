//! Applications that read late, in every way and out of turn, and now and then give up.

use std::collections::BTreeMap;
use std::time::Instant;

use revquic::{Bytes, StreamId, Version};
use revquic_h3::{Config, Connection, Error, ErrorCode, Event, Field, Headers, Priority};
use revquic_sim::{Link, Rng, Role, Side, each_version, ms, pattern, secs};

use crate::duo::*;

const REQUESTS: u64 = 30;

/// Both messages of a stream have this body, and end with trailers if its length is odd.
fn body(stream: StreamId) -> Bytes {
    let mut rng = Rng::new(stream.get());
    pattern(
        stream.get(),
        (rng.range(0..30_000) >> rng.range(0..12)) as usize,
    )
}

/// Only some streams are given up, so that a reset of any other is a fault.
fn is_doomed(stream: StreamId) -> bool {
    stream.get() / 4 % 5 == 4
}

#[derive(Debug, Default)]
struct Exchange {
    body: Bytes,
    /// How much of the body is sent, until the message is over.
    sent: Option<usize>,
    received: usize,
    trailers: Option<Headers>,
    /// `Body` or `Writable` came, and no call has said "nothing for now" since.
    readable: bool,
    writable: bool,
    read_done: bool,
}

struct App {
    h3: Connection,
    rng: Rng,
    exchanges: BTreeMap<StreamId, Exchange>,
    to_request: u64,
    completed: u64,
}

impl App {
    fn turn(&mut self, side: &mut Side<'_>, now: Instant) {
        // Before the poll, so that a read can meet what the parser has not seen.
        for stream in self.exchanges.keys().copied().collect::<Vec<_>>() {
            match self.rng.range(0..8) {
                0..3 => self.read(side, stream),
                3..6 => self.write(side, stream),
                6 if is_doomed(stream) => self.give_up(side, stream),
                _ => {
                    let priority = Priority::new(self.rng.range(0..8) as u8, stream.get() % 8 == 0);
                    let outcome = self.h3.set_priority(side.conn, stream, priority);
                    assert!(matches!(outcome, Ok(()) | Err(Error::UnknownStream)));
                }
            }
        }
        while let Some(event) = self.h3.poll(side.conn, side.bufs, now) {
            self.handle(side, event);
        }
        self.exchanges
            .retain(|_, exchange| !exchange.read_done || exchange.sent.is_some());
    }

    fn begin(&mut self, stream: StreamId) {
        let exchange = Exchange {
            body: body(stream),
            sent: Some(0),
            writable: true,
            ..Exchange::default()
        };
        assert!(self.exchanges.insert(stream, exchange).is_none());
    }

    fn handle(&mut self, side: &mut Side<'_>, event: Event) {
        let exchange = event
            .stream()
            .and_then(|stream| self.exchanges.get_mut(&stream));
        match (event, exchange) {
            (Event::RequestsAvailable, _) => {
                while self.to_request > 0 {
                    let tag = "t".repeat(self.to_request as usize / 3 * 20);
                    let head = [POST, &[("x-tag", &tag)]].concat();
                    match self.h3.send_request(side.conn, &fields(&head), false) {
                        Err(Error::Blocked) => break,
                        sent => self.begin(sent.unwrap()),
                    }
                    self.to_request -= 1;
                }
            }
            (Event::Request { stream, .. }, _) => {
                self.begin(stream);
                for head in [&[(":status", "103")], OK] {
                    let sent = self
                        .h3
                        .send_response(side.conn, stream, &fields(head), false);
                    assert!(sent.is_ok() || is_doomed(stream), "{sent:?}");
                }
            }
            (Event::Body(_), Some(exchange)) => exchange.readable = true,
            (Event::Writable(_), Some(exchange)) => exchange.writable = true,
            (Event::Trailers { headers, .. }, Some(exchange)) => exchange.trailers = Some(headers),
            (Event::End(stream), Some(exchange)) => {
                let len = exchange.body.len();
                assert_eq!(exchange.received, len);
                let trailer = exchange.trailers.as_ref().and_then(|all| all.get("x-len"));
                let expected = (len % 2 == 1).then(|| len.to_string());
                assert_eq!(trailer, expected.as_ref().map(String::as_bytes));
                exchange.read_done = true;
                self.completed += u64::from(!is_doomed(stream));
            }
            (Event::Reset { stream, error }, _) => {
                assert!(is_doomed(stream), "{stream}: {error}");
                self.exchanges.remove(&stream);
            }
            (Event::Stopped(stream, _), exchange) => {
                assert!(is_doomed(stream));
                exchange.into_iter().for_each(|it| it.sent = None);
            }
            (event @ Event::Transport(revquic::Event::Closed(_)), _) => panic!("{event:?}"),
            _ => {}
        }
    }

    /// A read without `Body` is out of turn: it has to be harmless, but may not be needed.
    fn read(&mut self, Side { conn, bufs }: &mut Side<'_>, stream: StreamId) {
        let exchange = self.exchanges.get_mut(&stream).unwrap();
        if !exchange.readable && self.rng.range(0..4) > 0 {
            return;
        }
        let (h3, limit) = (&mut self.h3, self.rng.range(1..4000) as usize);
        let way = self.rng.range(0..4);
        let got = if way == 0 {
            let mut out = vec![0; limit];
            let len = h3.recv_body(conn, stream, &mut out, bufs).unwrap();
            out[..len].to_vec()
        } else {
            let peeked = match way {
                1 => h3.body_peek_frame(conn, stream, bufs),
                _ => h3.body_peek(conn, stream, bufs),
            };
            let peeked = match peeked {
                Err(Error::FrameTooLarge) => return,
                peeked => peeked.unwrap(),
            };
            let got = peeked[..limit.min(peeked.len())].to_vec();
            match way {
                2 => assert_eq!(h3.body_take(conn, stream, got.len(), bufs).unwrap(), got),
                _ => h3.body_consumed(conn, stream, got.len(), bufs).unwrap(),
            }
            got
        };
        assert!(exchange.body[exchange.received..].starts_with(&got));
        exchange.received += got.len();
        exchange.readable = !got.is_empty();
    }

    fn write(&mut self, side: &mut Side<'_>, stream: StreamId) {
        let exchange = self.exchanges.get_mut(&stream).unwrap();
        let Some(sent) = exchange.sent.filter(|_| exchange.writable) else {
            return;
        };
        let (rest, has_trailers) = (&exchange.body[sent..], exchange.body.len() % 2 == 1);
        let outcome = if rest.is_empty() && has_trailers {
            let len = exchange.body.len().to_string();
            let trailers = [Field::new("x-len", &len)];
            (self.h3.send_trailers(side.conn, stream, &trailers)).map(|()| None)
        } else {
            let piece = &rest[..rest.len().min(self.rng.range(1..6000) as usize)];
            let fin = piece.len() == rest.len() && !has_trailers;
            (self.h3.send_body(side.conn, stream, piece, fin)).map(|written| {
                exchange.writable = written.len == piece.len() && written.fin == fin;
                (!written.fin).then_some(sent + written.len)
            })
        };
        assert!(outcome.is_ok() || is_doomed(stream), "{outcome:?}");
        exchange.sent = outcome.unwrap_or(None);
    }

    fn give_up(&mut self, side: &mut Side<'_>, stream: StreamId) {
        match self.rng.range(0..8) {
            0 => {
                (self.h3).cancel(side.conn, stream, ErrorCode::REQUEST_CANCELLED);
                self.exchanges.remove(&stream);
            }
            1 => {
                self.h3.stop_reading(side.conn, stream);
                self.exchanges.get_mut(&stream).unwrap().read_done = true;
            }
            _ => {}
        }
    }
}

fn run(version: Version, seed: u64) {
    let window = 1500 << (seed % 5);
    let mut pair = builder(version)
        .seed(seed)
        .link(Link::faulty(0.03))
        .both(move |config| {
            config
                .stream_window(window, window * 4)
                .connection_window(window * 2, window * 8)
                .max_streams(revquic::StreamKind::Bidi, 4 + seed % 7 * 3)
        })
        .connect();
    let config = Config::default()
        .qpack_table_capacity(128 << (seed % 4))
        .qpack_blocked_streams(seed % 3 * 5);
    let mut apps = Role::BOTH.map(|role| App {
        h3: Connection::new(&config),
        rng: Rng::new(seed * 2 + role as u64),
        exchanges: BTreeMap::new(),
        to_request: if role == Role::Client { REQUESTS } else { 0 },
        completed: 0,
    });
    let deadline = pair.now() + secs(300);
    while (apps.iter()).any(|app| app.to_request > 0 || app.h3.request_count() > 0) {
        let now = pair.now();
        assert!(now < deadline, "stalled {}", pair.describe());
        for (role, app) in Role::BOTH.into_iter().zip(&mut apps) {
            app.turn(&mut pair.side(role), now);
        }
        pair.run_for(ms(5));
    }
    for app in apps {
        assert_eq!(app.completed, REQUESTS / 5 * 4);
    }
}

#[test]
fn careless_applications_lose_no_byte_and_leak_no_request() {
    each_version(|version| {
        for seed in 0..40 {
            println!("seed {seed}");
            run(version, seed);
        }
    });
}
