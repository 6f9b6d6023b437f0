//! Handshakes that end with the early data accepted.

use revquic::{CipherSuite, Config, KeyExchange, RetryPolicy, Version};
use revquic_fs0rtt::{Client, KeyRecord};
use revquic_sim::{ALPN, Delivery, Fate, Link, SERVER_ADDR, each_version, ms, secs, trust};

use crate::flight::Flight;
use crate::net::{Net, Outcome, client, first_stream, keys, record, record_of, server};

#[test]
fn a_client_with_only_a_stored_record_is_answered_in_one_round_trip() {
    each_version(|version| {
        for delivery in [Delivery::Single, Delivery::Batched] {
            let stored = KeyRecord::from_bytes(&record(version).to_bytes()).unwrap();
            let mut net = Net::new(client(version), server(keys()));
            net.sim[net.server].delivery = delivery;
            net.start(Some(&stored), None);
            assert_eq!(net.conn().application_proto(), ALPN);
            assert_eq!(net.ask_and_finish(), Outcome::Early);
            assert!(net.took < ms(30), "{:?}", net.took);
            assert!(!net.conn().is_resumed());
            assert_eq!(net.conn().version(), version);
            assert_eq!(net.conn().key_record(), Some(&stored));
            let id = first_stream(net.conn());
            let &handle = net.served.iter().next().unwrap();
            assert!(net.sim[net.server].side(handle).stream_was_early(id));
        }
    });
}

#[test]
fn the_record_of_a_first_connection_serves_the_next_ones_with_or_without_a_ticket() {
    each_version(|version| {
        let mut net = Net::new(client(version), server(keys()));
        assert_eq!(net.request(None), Outcome::Plain);
        assert!(net.took >= ms(40));
        let record = net.conn().key_record().unwrap().clone();
        for resumes in [false, true, true] {
            net.sim.run_for(secs(1));
            let ticket = net.conn().ticket().filter(|_| resumes);
            net.start(Some(&record), ticket.as_ref());
            assert_eq!(net.ask_and_finish(), Outcome::Early);
            assert_eq!(net.conn().is_resumed(), resumes);
            assert!(net.took < ms(30));
        }
        assert_eq!(net.served.len(), 4);
    });
}

#[test]
fn a_resumed_handshake_brings_a_record_and_never_ticket_early_data() {
    let version = Version::V1;
    let mut net = Net::new(
        client(version).early_data(true),
        server(keys()).early_data(true),
    );
    net.request(None);
    net.sim.run_for(secs(1));
    let ticket = net.conn().ticket().unwrap();
    net.start(None, Some(&ticket));
    assert_eq!(net.ask_and_finish(), Outcome::Plain);
    assert!(net.conn().is_resumed());
    let record = net.conn().key_record().unwrap().clone();
    assert_eq!(net.request(Some(&record)), Outcome::Early);
}

#[test]
fn a_record_is_for_the_version_that_the_handshake_moved_to() {
    let client = Config::client(trust(), &[ALPN]).early_key_client(Client::new());
    let mut net = Net::new(client, server(keys()));
    net.request(None);
    let record = net.conn().key_record().unwrap().clone();
    assert_eq!(record.version(), Version::Reverso);
    assert_eq!(net.request(Some(&record)), Outcome::Early);
    assert_eq!(
        net.request(Some(&crate::net::record(Version::V1))),
        Outcome::Early
    );
    assert_eq!(net.conn().version(), Version::V1);
}

#[test]
fn either_end_may_insist_on_any_suite() {
    each_version(|version| {
        for &suite in CipherSuite::ALL {
            let mut net = Net::new(client(version).cipher_suite(suite), server(keys()));
            assert_eq!(net.request(Some(&record(version))), Outcome::Early);
            let strict = || server(keys()).cipher_suite(suite);
            let mut net = Net::new(client(version), strict());
            assert_eq!(
                net.request(Some(&record_of(strict(), version))),
                Outcome::Early
            );
            assert_eq!(net.conn().cipher_suite(), Some(suite));
        }
    });
}

#[test]
fn retry_costs_one_round_trip_and_keeps_the_early_data() {
    each_version(|version| {
        let mut net = Net::new(client(version), server(keys()).retry(RetryPolicy::Always));
        assert_eq!(net.request(Some(&record(version))), Outcome::Early);
        assert!(net.conn().stats().retried && net.took < ms(50));
        assert_eq!(net.served.len(), 1);
    });
}

#[test]
fn any_datagram_of_the_first_flight_may_be_lost_or_late() {
    each_version(|version| {
        for fate in [Fate::Drop, Fate::Delay(ms(5)), Fate::Delay(ms(100))] {
            for victim in 1..=5 {
                let mut net = Net::new(client(version), server(keys()));
                let mut count = 0;
                net.sim.set_tap(move |datagram| {
                    count += u32::from(datagram.to == SERVER_ADDR);
                    let is_hit = datagram.to == SERVER_ADDR && count == victim;
                    if is_hit { fate } else { Fate::Pass }
                });
                assert_eq!(net.request(Some(&record(version))), Outcome::Early);
                assert_eq!(net.served.len(), 1);
            }
        }
    });
}

#[test]
fn early_packets_wait_for_the_rest_of_the_hello() {
    each_version(|version| {
        let mut net = Net::new(client(version).pacing(false), server(keys()));
        let mut flight = Flight::capture(&mut net, &record(version));
        flight.early.reverse();
        flight.early.push(flight.initials.remove(0));
        flight.inject(&mut net, 0);
        assert_eq!(net.finish(), Outcome::Early);
        assert!(net.took < ms(20));
    });
}

#[test]
fn over_a_faulty_link_a_question_is_served_exactly_once() {
    each_version(|version| {
        for seed in 0..24 {
            let (mut client, mut server) = (client(version), server(keys()));
            if seed % 3 == 1 {
                server = server.retry(RetryPolicy::Always);
            }
            if seed % 4 == 1 {
                server = server.key_exchange(&[KeyExchange::P256]);
            }
            client = client.handshake_timeout(secs(50));
            let server = server.handshake_timeout(secs(50));
            let mut net = Net::over(Link::faulty(0.1), seed, client, server);
            if seed % 2 == 0 {
                net.sim[net.server].endpoint.defer_early_keys(|| {});
            }
            let expected = if seed % 4 == 1 {
                Outcome::Resent
            } else {
                Outcome::Early
            };
            assert_eq!(net.request(Some(&record(version))), expected, "seed {seed}");
            net.sim.run_for(secs(5));
            net.serve();
            assert_eq!(net.served.len(), 1, "seed {seed}");
        }
    });
}
