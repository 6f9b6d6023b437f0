//! Priorities, CONNECT and datagrams.

use revquic::{StreamId, StreamKind};
use revquic_h3::{Config, Error, Event, Priority};
use revquic_sim::Role::{Client, Server};
use revquic_sim::{Role, each_version};

use crate::duo::*;

const WEBSOCKET: Pairs = &[
    (":method", "CONNECT"),
    (":protocol", "websocket"),
    (":scheme", "https"),
    (":authority", "localhost"),
    (":path", "/chat"),
];

/// Answers the requests at once, and returns them in the order in which the answers end.
fn race<const N: usize>(duo: &mut Duo, streams: [StreamId; N]) -> Vec<StreamId> {
    duo.settle();
    for stream in streams {
        duo.respond(stream, OK, false);
        let (h3, quic) = duo.at(Server);
        assert!(
            h3.send_body(quic.conn, stream, &[0; 5000], true)
                .unwrap()
                .fin
        );
    }
    duo.pair.client().events();
    let mut order = Vec::new();
    duo.pair.run_until(|pair| {
        for event in pair.client().events() {
            if let revquic::Event::Readable(stream) = event
                && pair.client().read(stream).is_ok_and(|(_, fin)| fin)
            {
                order.push(stream);
            }
        }
        order.len() == N
    });
    order
}

#[test]
fn the_priority_field_and_updates_order_the_responses() {
    each_version(|version| {
        let mut duo = Duo::new(version);
        let [lazy, plain, urgent, raised] = ["u=6", "", "u=1", "u=7"]
            .map(|value| duo.request(&[GET, &[("priority", value)]].concat(), true));
        let (h3, quic) = duo.at(Client);
        h3.set_priority(quic.conn, raised, Priority::new(0, true))
            .unwrap();
        assert_eq!(duo.story(Server, raised), ["request", "end", "u=0, i"]);
        assert_eq!(
            race(&mut duo, [lazy, plain, urgent, raised]),
            [raised, urgent, plain, lazy]
        );
    });
}

#[test]
fn the_server_has_the_last_word_on_priority() {
    each_version(|version| {
        let mut duo = Duo::new(version);
        let [first, second] = [(); 2].map(|()| duo.request(GET, true));
        for (role, urgency) in [(Server, 7), (Client, 0)] {
            let (h3, quic) = duo.at(role);
            h3.set_priority(quic.conn, first, Priority::new(urgency, false))
                .unwrap();
        }
        assert_eq!(race(&mut duo, [first, second]), [second, first]);
    });
}

#[test]
fn an_update_ahead_of_its_request_overrides_the_field() {
    each_version(|version| {
        let mut duo = Duo::only(Server, builder(version), Config::default());
        let first = duo.open_raw(Client, StreamKind::Bidi, &headers(GET), true);
        let update = frame(0xf0700, &[&varint(first.get() + 4)[..], b"u=0"].concat());
        duo.open_raw(
            Client,
            StreamKind::Uni,
            &[&b"\0\x04\0"[..], &update].concat(),
            false,
        );
        duo.settle();
        let lazy = headers(&[GET, &[("priority", "u=7")]].concat());
        let second = duo.open_raw(Client, StreamKind::Bidi, &lazy, true);
        assert_eq!(race(&mut duo, [first, second]), [second, first]);
    });
}

#[test]
fn a_tunnel_carries_bytes_and_datagrams_both_ways() {
    each_version(|version| {
        let pair = builder(version)
            .both(|config| config.datagrams(8))
            .connect();
        let mut duo = Duo::over(pair, [Some(Config::default().extended_connect(true)); 2]);
        let (h3, quic) = duo.at(Client);
        assert_eq!(
            h3.send_request(quic.conn, &fields(WEBSOCKET), false),
            Err(Error::Blocked)
        );
        duo.settle();
        assert!(duo.saw(Client, |event| matches!(event, Event::Settings)));

        let (h3, quic) = duo.at(Client);
        let stream = h3
            .send_request(quic.conn, &fields(WEBSOCKET), false)
            .unwrap();
        h3.send_datagram(quic.conn, stream, b"with the request")
            .unwrap();
        assert_eq!(
            duo.story(Server, stream),
            ["request", "datagram with the request"]
        );
        duo.respond(stream, OK, false);
        assert_eq!(duo.story(Client, stream), ["response 200"]);

        for role in Role::BOTH {
            let (h3, quic) = duo.at(role);
            let largest = vec![b'x'; h3.max_datagram_len(quic.conn, stream).unwrap()];
            let too_large = h3.send_datagram(quic.conn, stream, &[&largest[..], b"x"].concat());
            assert_eq!(
                too_large,
                Err(Error::Datagram(revquic::DatagramError::TooLarge))
            );
            h3.send_datagram(quic.conn, stream, &largest).unwrap();
            assert_eq!(
                h3.send_trailers(quic.conn, stream, &[]),
                Err(Error::OutOfOrder)
            );
            assert_eq!(
                duo.story(role.peer(), stream),
                [format!("datagram {}", largest.escape_ascii())]
            );
            duo.send_body(role, stream, b"bye", true);
            assert_eq!(duo.story(role.peer(), stream), ["body", "end"]);
        }
        duo.pair
            .client()
            .dgram_send(varint(stream.get() / 4).into())
            .unwrap();
        assert_eq!(
            duo.story(Server, stream),
            [""; 0],
            "a late datagram is dropped"
        );
        duo.assert_clean();
    });
}

#[test]
fn extensions_need_the_consent_of_the_peer() {
    each_version(|version| {
        let mut duo = Duo::with(
            builder(version).client(|config| config.datagrams(8)),
            Config::default(),
        );
        let stream = duo.request(
            &[(":method", "CONNECT"), (":authority", "localhost:1")],
            false,
        );
        let (h3, quic) = duo.at(Client);
        assert_eq!(
            h3.send_request(quic.conn, &fields(WEBSOCKET), false),
            Err(Error::NotNegotiated)
        );
        for role in Role::BOTH {
            let (h3, quic) = duo.at(role);
            assert_eq!(
                h3.send_datagram(quic.conn, stream, b"x"),
                Err(Error::NotNegotiated)
            );
            assert_eq!(h3.max_datagram_len(quic.conn, stream), None);
        }
    });
}
