//! First flights that were changed on the way.

use std::time::{Instant, SystemTime};

use revquic::{AppRecvBufMap, Config, Endpoint, Version};
use revquic_fs0rtt::{CIPHERTEXT_LEN, Verdict};
use revquic_sim::{ALPN, each_version, identity};

use crate::flight::{Flight, ciphertext, extension};
use crate::net::{Net, Outcome, client, keys, record, server};

const SERVER_NAME: usize = 0;
const PROTOCOLS: usize = 16;
const KEY_SHARE: usize = 51;

fn flight(version: Version) -> (Net, Flight) {
    let mut net = Net::new(client(version).pacing(false), server(keys()));
    let flight = Flight::capture(&mut net, &record(version));
    (net, flight)
}

/// Shows the flight to a server whose key is unused, after a change to one bit of the hello.
fn flipped(flight: &Flight, at: usize, bit: u8) -> (Option<Verdict>, bool) {
    let config = Config::server(identity(), &[ALPN, b"sil"]).early_key_store(keys());
    let changed = flight.with_hello(|hello| hello[at] ^= bit);
    changed.show_to(&config.build().unwrap())
}

#[test]
fn a_changed_bit_in_the_offer_is_refused() {
    each_version(|version| {
        let (_, flight) = flight(version);
        assert_eq!(flipped(&flight, 0, 0), (Some(Verdict::Accepted), true));
        let start = ciphertext(&flight.hello(), &record(version)).start;
        // The record's digest, the tag, each point and its sign, and the masked seed.
        let places = [0, 16, 63, 64, 159, 160, CIPHERTEXT_LEN - 1].map(|at| start + at);
        for at in places.into_iter().chain([start - 3]) {
            assert_eq!(
                flipped(&flight, at, 0x20),
                (Some(Verdict::NeverAccepted), false)
            );
        }
        assert_eq!(
            flipped(&flight, start - 40, 1),
            (Some(Verdict::UnknownKey), false)
        );
        assert!(!flipped(&flight, start - 1, 2).1, "another suite");
    });
}

/// The ciphertext is genuine, but the packets do not open, so there is no answer to steal.
#[test]
fn a_flight_behind_another_key_share_or_random_is_not_read() {
    each_version(|version| {
        let (_, flight) = flight(version);
        for at in [extension(&flight.hello(), KEY_SHARE).end - 5, 10] {
            assert_eq!(flipped(&flight, at, 1), (Some(Verdict::Accepted), false));
        }
    });
}

#[test]
fn a_flight_for_another_name_or_protocol_is_refused() {
    each_version(|version| {
        let (_, flight) = flight(version);
        for kind in [SERVER_NAME, PROTOCOLS] {
            let at = extension(&flight.hello(), kind).end - 1;
            assert_eq!(
                flipped(&flight, at, 1),
                (Some(Verdict::NeverAccepted), false)
            );
        }
    });
}

#[test]
fn a_damaged_or_grafted_copy_that_comes_first_costs_the_client_one_round_trip() {
    each_version(|version| {
        for (offloads, is_grafted) in [(false, false), (true, false), (true, true)] {
            let (mut net, flight) = flight(version);
            if offloads {
                net.sim[net.server].endpoint.defer_early_keys(|| {});
            }
            let end = ciphertext(&flight.hello(), &record(version)).end;
            let at = if is_grafted { 10 } else { end - 1 };
            flight
                .with_hello(|hello| hello[at] ^= 1)
                .inject(&mut net, 1);
            flight.inject(&mut net, 0);
            assert_eq!(net.finish(), Outcome::Resent);
            assert_eq!(net.served.len(), 1);
        }
    });
}

#[test]
fn a_hello_that_tls_refuses_gives_up_its_claim_at_once() {
    let (_, flight) = flight(Version::V1);
    let at = extension(&flight.hello(), KEY_SHARE).start + 20;
    let broken = flight.with_hello(|hello| hello[at..at + 80].fill(0xff));
    for offloads in [false, true] {
        let (config, now) = (server(keys()).build().unwrap(), Instant::now());
        let mut first = Endpoint::new(config.clone(), now, SystemTime::now());
        if offloads {
            first.defer_early_keys(|| {});
        }
        let mut bufs = AppRecvBufMap::default();
        broken.feed(&mut first, &mut bufs);
        first.resume_handshakes(&mut bufs, Instant::now());
        assert_eq!(
            broken.show_to(&config),
            (Some(Verdict::NeverAccepted), false)
        );
    }
}
