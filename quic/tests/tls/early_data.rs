use std::time::Duration;

use revquic::{
    CipherSuite, Config, ConfigBuilder, EarlyData, Event, Identity, KeyExchange, OpenError,
    RetryPolicy, SharedKeys, StreamId, StreamKind, Ticket, Version,
};
use revquic_sim::{
    ALPN, CLIENT_ADDR, Fate, Link, Pair, PairBuilder, Role, SERVER_ADDR, client_config,
    each_version, ms, pattern, secs, server_config, trust,
};

use crate::{exchange, restart, ticket, trusting};

const REQUEST_LEN: usize = 3000;

fn early_server() -> ConfigBuilder {
    server_config()
        .ticket_keys(SharedKeys::new(&[1; 32]))
        .early_data(true)
}

fn early(version: Version) -> PairBuilder {
    Pair::builder(version)
        .client(|config| config.early_data(true))
        .server_base(early_server())
}

fn send(pair: &mut Pair, content: u64) -> StreamId {
    let id = pair.client().stream_open(StreamKind::Bidi).unwrap();
    assert!(
        pair.client()
            .stream_send(id, &pattern(content, REQUEST_LEN), true)
            .unwrap()
            .fin
    );
    id
}

fn receive(pair: &mut Pair, id: StreamId, content: u64) {
    pair.run_until(|pair| {
        pair.try_side(Role::Server)
            .is_some_and(|side| side.peek(id).is_ok_and(|peek| peek.fin))
    });
    assert_eq!(
        pair.server().peek(id).unwrap().data,
        pattern(content, REQUEST_LEN)
    );
}

/// Returns how long the request took to arrive.
fn expect_accepted(pair: &mut Pair, ticket: &Ticket) -> Duration {
    pair.reconnect(Some(ticket));
    let start = pair.now();
    assert_eq!(pair.client().early_data(), EarlyData::Pending);
    let id = send(pair, 1);
    receive(pair, id, 1);
    let took = pair.now() - start;
    pair.handshake();
    for role in Role::BOTH {
        assert_eq!(pair.side(role).early_data(), EarlyData::Accepted);
        assert!(pair.side(role).is_resumed());
    }
    exchange(pair);
    took
}

/// The second request differs from the first, so a stale byte of that one would show.
fn expect_rejected(pair: &mut Pair, ticket: &Ticket, resumed: bool) {
    pair.reconnect(Some(ticket));
    let id = send(pair, 1);
    pair.wait_for(Role::Client, |event| {
        matches!(event, Event::EarlyDataRejected)
    });
    pair.handshake();
    assert_eq!(pair.client().early_data(), EarlyData::Rejected);
    assert_eq!(pair.client().is_resumed(), resumed);
    assert_eq!(pair.server().stream_count(), 0);
    assert_eq!(send(pair, 2), id);
    receive(pair, id, 2);
    assert!(!pair.server().stream_was_early(id));
    exchange(pair);
}

#[test]
fn a_request_arrives_with_the_first_flight_in_every_suite() {
    each_version(|version| {
        for &suite in CipherSuite::ALL {
            let mut pair = early(version)
                .client(move |config| config.cipher_suite(suite))
                .connect();
            for _ in 0..2 {
                let ticket = ticket(&mut pair);
                assert!(expect_accepted(&mut pair, &ticket) < ms(20));
            }
        }
    });
}

#[test]
fn an_answer_arrives_after_one_round_trip() {
    each_version(|version| {
        let mut pair = early(version).connect();
        let ticket = ticket(&mut pair);
        pair.reconnect(Some(&ticket));
        let start = pair.now();
        let id = send(&mut pair, 1);
        receive(&mut pair, id, 1);
        assert!(pair.server().stream_was_early(id) && !pair.server().is_established());
        assert_eq!(pair.server().application_proto(), ALPN);
        assert!(pair.server().stream_send(id, b"answer", true).unwrap().fin);
        pair.run_until(|pair| {
            pair.client()
                .peek(id)
                .is_ok_and(|peek| peek.data == b"answer")
        });
        assert!(pair.now() - start < ms(30));
    });
}

#[test]
fn it_is_off_until_both_sides_enable_it() {
    each_version(|version| {
        for on_client in [false, true] {
            let mut pair = Pair::builder(version)
                .client(move |config| config.early_data(on_client))
                .server(move |config| config.early_data(!on_client))
                .connect();
            let ticket = ticket(&mut pair);
            pair.reconnect(Some(&ticket));
            assert_eq!(
                pair.client().stream_open(StreamKind::Bidi),
                Err(OpenError::NotReady)
            );
            pair.handshake();
            assert!(pair.client().is_resumed());
            assert_eq!(pair.client().early_data(), EarlyData::None);
        }
    });
}

#[test]
fn it_works_after_an_upgrade() {
    let mut pair = early(Version::V1)
        .client_base(Config::client(trust(), &[ALPN]))
        .connect();
    let ticket = ticket(&mut pair);
    assert_eq!(ticket.version(), Version::Reverso);
    assert!(expect_accepted(&mut pair, &ticket) < ms(20));
    assert_eq!(pair.client().version(), Version::Reverso);
}

#[test]
fn it_is_sent_again_after_a_retry_packet() {
    each_version(|version| {
        let mut pair = early(version)
            .server(|config| config.retry(RetryPolicy::Always))
            .connect();
        let ticket = ticket(&mut pair);
        // From the same address, the token in the ticket would spare the Retry.
        pair.rebind(CLIENT_ADDR, "198.51.100.1:4000".parse().unwrap());
        assert!(expect_accepted(&mut pair, &ticket) < ms(40));
        assert!(pair.client().stats().retried);
    });
}

#[test]
fn a_ticket_carries_it_once_even_on_a_faulty_link() {
    each_version(|version| {
        for seed in 0..20 {
            println!("seed {seed}");
            let mut pair = early(version).seed(seed).connect();
            let used = ticket(&mut pair);
            pair.set_links(Link::faulty(0.05));
            expect_accepted(&mut pair, &used);
            expect_rejected(&mut pair, &used, true);
            let next = ticket(&mut pair);
            expect_accepted(&mut pair, &next);
        }
    });
}

#[test]
fn a_changed_server_rejects_it_and_the_client_recovers() {
    each_version(|version| {
        for (config, resumed) in [
            (early_server(), true),
            (early_server().early_data(false), true),
            (
                early_server()
                    .max_streams(StreamKind::Bidi, 1)
                    .stream_window(4096, 4096),
                true,
            ),
            (early_server().ticket_keys(SharedKeys::random()), false),
            (early_server().cipher_suite(CipherSuite::Aes256Gcm), false),
        ] {
            let mut pair = early(version).connect();
            let ticket = ticket(&mut pair);
            restart(&mut pair, Role::Server, config);
            expect_rejected(&mut pair, &ticket, resumed);
        }
    });
}

#[test]
fn a_hello_retry_rejects_it_but_need_not_happen_twice() {
    each_version(|version| {
        let groups = [KeyExchange::X25519, KeyExchange::P384];
        let mut pair = early(version)
            .server(move |config| config.key_exchange(&groups))
            .connect();
        let first = ticket(&mut pair);
        let client = client_config(version).key_exchange(&[KeyExchange::P256, KeyExchange::P384]);
        restart(&mut pair, Role::Client, client.early_data(true));
        expect_rejected(&mut pair, &first, true);
        let second = ticket(&mut pair);
        assert!(expect_accepted(&mut pair, &second) < ms(20));
    });
}

#[test]
fn a_recorded_flight_is_read_by_one_endpoint_once() {
    each_version(|version| {
        let mut pair = early(version).connect();
        let ticket = ticket(&mut pair);
        pair.reconnect(Some(&ticket));
        let id = send(&mut pair, 1);
        pair.record();
        pair.run_for(ms(9));
        let flight = pair.take_recording();
        assert!(
            flight
                .iter()
                .all(|(_, datagram)| datagram.to == SERVER_ADDR)
        );

        let (same_process, restarted) =
            (pair.server_config.clone(), early_server().build().unwrap());
        for (config, reads) in [
            (&restarted, false),
            (&same_process, true),
            (&same_process, false),
        ] {
            let mut sim = revquic_sim::Sim::new(0);
            let host = sim.add_host(config.clone(), SERVER_ADDR);
            for (_, datagram) in &flight {
                sim.inject(datagram.clone());
            }
            sim.run_for(ms(50));
            let handle = sim[host].endpoint.handles().next().unwrap();
            assert!(sim[host].side(handle).is_resumed());
            assert_eq!(
                sim[host].side(handle).peek(id).is_ok_and(|peek| peek.fin),
                reads
            );
            assert_eq!(sim[host].side(handle).stream_count(), usize::from(reads));
        }
    });
}

/// Early data and early answers fill both congestion windows, and cannot be acknowledged until the
/// handshake's lost packets have been sent again.
#[test]
fn full_windows_do_not_hold_back_the_handshake() {
    each_version(|version| {
        for lost in 0..1u32 << 6 {
            for (from, stride) in [(CLIENT_ADDR, 1), (CLIENT_ADDR, 3), (SERVER_ADDR, 1)] {
                let mut pair = early(version)
                    .both(|config| config.initial_rtt(ms(20)))
                    .connect();
                let ticket = ticket(&mut pair);
                pair.reconnect(Some(&ticket));
                let mut sent = 0;
                pair.set_tap(move |datagram| {
                    let index = sent / stride;
                    sent += u32::from(datagram.from == from);
                    let is_lost = datagram.from == from && index < 6 && lost >> index & 1 == 1;
                    if is_lost { Fate::Drop } else { Fate::Pass }
                });
                let mut has_written = [false; 2];
                let established = pair.run_within(secs(9), |pair| {
                    let mut established = true;
                    for (role, has_written) in Role::BOTH.into_iter().zip(&mut has_written) {
                        let Some(mut side) = pair.try_side(role) else {
                            return false;
                        };
                        if !*has_written && let Ok(id) = side.stream_open(StreamKind::Uni) {
                            *has_written =
                                side.stream_send(id, &[0; 50_000], true).unwrap().len > 0;
                        }
                        established &= side.is_established();
                    }
                    established
                });
                assert!(
                    established,
                    "{lost:#b} x{stride} from {from}: {}",
                    pair.describe()
                );
            }
        }
    });
}

#[test]
fn it_comes_with_the_client_certificate_of_its_ticket() {
    each_version(|version| {
        let own = Identity::self_signed(&["client"]).unwrap();
        let (shown, trust) = (own.clone(), trusting(&own));
        let mut pair = early(version)
            .client(|config| config.identity(shown))
            .server(|config| config.client_auth(trust, true))
            .connect();
        let ticket = ticket(&mut pair);
        pair.reconnect(Some(&ticket));
        let id = send(&mut pair, 1);
        receive(&mut pair, id, 1);
        assert!(pair.server().stream_was_early(id) && !pair.server().is_established());
        assert_eq!(pair.server().peer_cert_chain(), own.chain_der());
        pair.handshake();
        assert!(pair.server().stream_send(id, b"answer", true).unwrap().fin);
        pair.run_until(|pair| {
            pair.client()
                .peek(id)
                .is_ok_and(|peek| peek.data == b"answer")
        });
    });
}
