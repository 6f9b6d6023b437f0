//! Reading and writing bodies.

use std::collections::BTreeMap;

use revquic::{Bytes, ReadError, StreamId, Version};
use revquic_h3::{Config, Error, Event, Field};
use revquic_sim::Role::{Client, Server};
use revquic_sim::{Link, PairBuilder, Rng, Side, each_version, pattern};

use crate::duo::*;

/// A response whose head has been sent, to a client that reads nothing by itself.
fn download(builder: PairBuilder) -> (Duo, StreamId) {
    let mut duo = Duo::with(builder, Config::default());
    duo.end(Client).reads = false;
    let stream = duo.request(GET, true);
    duo.respond(stream, OK, false);
    (duo, stream)
}

#[test]
fn a_large_shared_body_is_read_in_place() {
    each_version(|version| {
        let (mut duo, stream) = download(builder(version));
        duo.end(Client).reads = true;
        let body = pattern(1, 8 << 20);
        let mut rest = body.clone();
        duo.run_until(|duo| {
            let (h3, quic) = duo.at(Server);
            h3.send_body_shared(quic.conn, stream, &mut rest, true)
                .unwrap()
                .fin
        });
        duo.run_until(|duo| duo.saw(Client, |event| matches!(event, Event::End(_))));
        assert!(duo.end(Client).bodies[&stream] == body);
        let stats = duo.pair.client().stats();
        assert!(
            version != Version::Reverso || stats.copied_bytes * 100 < stats.stream_bytes,
            "{stats:?}"
        );
        duo.assert_clean();
    });
}

#[test]
fn the_three_ways_to_read_keep_to_the_payload() {
    each_version(|version| {
        let (mut duo, stream) = download(builder(version));
        for frame in [&b"first"[..], b"second", b"third"] {
            duo.send_body(Server, stream, frame, frame == b"third");
        }
        assert_eq!(duo.story(Client, stream), ["response 200", "body"]);
        let (h3, Side { conn, bufs }) = duo.at(Client);
        assert_eq!(h3.body_peek(conn, stream, bufs).unwrap(), b"first");
        assert_eq!(
            h3.body_consumed(conn, stream, 6, bufs),
            Err(Error::Read(ReadError::PastEnd))
        );
        h3.body_consumed(conn, stream, 1, bufs).unwrap();
        let taken = h3.body_take(conn, stream, 3, bufs).unwrap();
        let mut out = [0; 9];
        assert_eq!(h3.recv_body(conn, stream, &mut out, bufs), Ok(9));
        assert_eq!(&out, b"tsecondth");
        assert_eq!(h3.recv_body(conn, stream, &mut out, bufs), Ok(3));
        assert_eq!(h3.body_peek(conn, stream, bufs).unwrap(), b"");
        assert!(h3.has_events());
        assert_eq!(duo.story(Client, stream), ["end"]);
        assert_eq!(taken, &b"irs"[..]);
        duo.assert_clean();
    });
}

#[test]
fn a_reader_that_stalls_holds_back_the_sender() {
    each_version(|version| {
        let (mut duo, stream) =
            download(builder(version).client(|c| c.stream_window(50_000, 50_000)));
        let body = pattern(2, 2 << 20);
        let mut sent = 0;
        for _ in 0..5 {
            let (h3, quic) = duo.at(Server);
            let room = h3.body_capacity(quic.conn, stream).unwrap();
            assert_eq!(
                h3.send_body(quic.conn, stream, &body[sent..][..room], false)
                    .unwrap()
                    .len,
                room
            );
            sent += room;
            duo.settle();
        }
        assert!((40_000..300_000).contains(&sent), "{sent}");
        assert!(duo.pair.client().stats().stream_bytes < 51_000);

        let (h3, Side { conn, bufs }) = duo.at(Client);
        let mut start = vec![0; 60_000];
        let len = h3.recv_body(conn, stream, &mut start, bufs).unwrap();
        duo.end(Client).reads = true;
        duo.send_body(Server, stream, &body[sent..], true);
        assert_eq!(duo.story(Client, stream), ["response 200", "body", "end"]);
        assert!([&start[..len], &duo.end(Client).bodies[&stream]].concat() == body);
    });
}

#[test]
fn a_frame_larger_than_the_window_comes_as_one_slice() {
    each_version(|version| {
        let (mut duo, stream) = download(builder(version));
        let body = pattern(3, 5 << 20);
        let mut rest = body.clone();
        let mut wakeups = 0;
        duo.run_until(|duo| {
            if !rest.is_empty() {
                let (h3, quic) = duo.at(Server);
                let _advanced = h3
                    .send_body_shared(quic.conn, stream, &mut rest, true)
                    .unwrap();
            }
            if !duo
                .end(Client)
                .events
                .drain(..)
                .any(|event| matches!(event, Event::Body(_)))
            {
                return false;
            }
            wakeups += 1;
            let (h3, Side { conn, bufs }) = duo.at(Client);
            let frame = h3.body_peek_frame(conn, stream, bufs).unwrap();
            assert!(frame.is_empty() || frame == body);
            let len = frame.len();
            h3.body_consumed(conn, stream, len, bufs).unwrap();
            len > 0
        });
        assert_eq!(wakeups, 2);
        assert_eq!(duo.story(Client, stream), ["end"]);
    });
}

#[test]
fn a_frame_past_the_largest_window_can_still_be_read_in_pieces() {
    each_version(|version| {
        let (mut duo, stream) =
            download(builder(version).client(|c| c.stream_window(20_000, 40_000)));
        let body = pattern(4, 500_000);
        let (h3, quic) = duo.at(Server);
        let sent = h3.send_body(quic.conn, stream, &body, true).unwrap().len;
        assert_eq!(
            h3.send_body(quic.conn, stream, b"less", true),
            Err(Error::BodyLength)
        );
        duo.settle();
        let (h3, Side { conn, bufs }) = duo.at(Client);
        assert_eq!(
            h3.body_peek_frame(conn, stream, bufs),
            Err(Error::FrameTooLarge)
        );
        let mut start = vec![0; 40_000];
        let len = h3.recv_body(conn, stream, &mut start, bufs).unwrap();
        duo.end(Client).reads = true;
        duo.send_body(Server, stream, &body[sent..], true);
        duo.settle();
        assert!([&start[..len], &duo.end(Client).bodies[&stream]].concat() == body);
    });
}

#[test]
fn trailers_that_would_cross_64_kib_arrive_after_padding() {
    each_version(|version| {
        let (mut duo, stream) = download(builder(version));
        duo.end(Client).reads = true;
        duo.send_body(Server, stream, &pattern(5, 65_500), false);
        let before = duo.pair.server().stats().stream_bytes_sent;
        let (h3, quic) = duo.at(Server);
        let sum = "~".repeat(60);
        h3.send_trailers(
            quic.conn,
            stream,
            &[Field::new("sum", &sum).never_indexed()],
        )
        .unwrap();
        assert_eq!(
            duo.story(Client, stream)[2..],
            [&format!("trailers [sum: {sum}]"), "end"]
        );
        assert!(duo.pair.server().stats().stream_bytes_sent > before.max(65_536 + 60));
    });
}

/// Clients upload in pieces of random size, and the server sends each body back, while packets are
/// lost, reordered, duplicated and damaged. Only events drive the writers, so a lost one stalls.
#[test]
fn echoed_bodies_survive_a_bad_network_and_small_windows() {
    each_version(|version| {
        for seed in 0..30 {
            println!("seed {seed}");
            echo(version, seed);
        }
    });
}

fn echo(version: Version, seed: u64) {
    const REQUESTS: u64 = 25;
    let window = 1500 << (seed % 6);
    let builder = builder(version)
        .seed(seed)
        .link(Link::faulty(0.05))
        .both(move |config| {
            config
                .stream_window(window, window * 2)
                .connection_window(window * 3, window * 6)
        });
    let config = Config::default()
        .qpack_table_capacity(128 << (seed % 4))
        .qpack_blocked_streams(seed % 3 * 5);
    let mut duo = Duo::over(builder.connect(), [Some(config); 2]);
    let mut rng = Rng::new(seed);
    let mut unsent: [BTreeMap<StreamId, Bytes>; 2] = Default::default();
    let mut expected = BTreeMap::new();
    let mut complete = 0;
    duo.run_until(|duo| {
        for role in [Client, Server] {
            let mut writable = Vec::new();
            for event in std::mem::take(&mut duo.end(role).events) {
                match (role, event) {
                    (Client, Event::RequestsAvailable) => {
                        for n in 0..REQUESTS {
                            let body = pattern(n, rng.range(0..40_000) as usize >> (n % 8));
                            let (len, tag) = (body.len().to_string(), (n / 3).to_string());
                            let head =
                                [POST, &[("content-length", &len), ("x-tag", &tag)]].concat();
                            let (h3, quic) = duo.at(Client);
                            let stream = h3.send_request(quic.conn, &fields(&head), false).unwrap();
                            expected.insert(stream, body.clone());
                            unsent[0].insert(stream, body);
                            writable.push(stream);
                        }
                    }
                    (Server, Event::End(stream)) => {
                        let tag = (stream.get() / 12).to_string();
                        duo.respond(stream, &[(":status", "200"), ("x-tag", &tag)], false);
                        let body = duo.end(Server).bodies.remove(&stream).unwrap_or_default();
                        unsent[1].insert(stream, body.into());
                        writable.push(stream);
                    }
                    (Client, Event::End(stream)) => {
                        assert!(
                            duo.end(Client).bodies.remove(&stream).unwrap_or_default()
                                == expected[&stream]
                        );
                        complete += 1;
                    }
                    (_, Event::Writable(stream)) => writable.push(stream),
                    (_, event @ (Event::Reset { .. } | Event::Stopped(..))) => panic!("{event:?}"),
                    _ => {}
                }
            }
            for stream in writable {
                while let Some(rest) = unsent[role as usize].get_mut(&stream) {
                    let len = rest
                        .len()
                        .min(rng.range(0..6000) as usize >> rng.range(0..6));
                    let (fin, mut piece) = (len == rest.len(), rest.slice(..len));
                    let (h3, quic) = duo.at(role);
                    let written = match rng.range(0..2) {
                        0 => h3.send_body(quic.conn, stream, &piece, fin),
                        _ => h3.send_body_shared(quic.conn, stream, &mut piece, fin),
                    };
                    let written = written.unwrap();
                    *rest = rest.slice(written.len..);
                    if written.fin {
                        unsent[role as usize].remove(&stream);
                    } else if written.len < len {
                        break;
                    }
                }
            }
        }
        complete == REQUESTS
    });
    duo.pair.set_links(Link::default());
    duo.settle();
    duo.assert_clean();
}
