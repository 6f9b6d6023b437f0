//! HTTP/3 in the first flight.

use revquic::{Config, Version};
use revquic_fs0rtt::testing::Fixed;
use revquic_fs0rtt::{Client, Verdict};
use revquic_h3::{self as h3, Event, Field};
use revquic_sim::{SERVER_NAME, each_version, identity, ms, trust};

use crate::net::{Net, keys};

/// Returns whether each request that the server saw was early, and whether one round trip sufficed.
fn exchange(version: Version, method: &str, config: &h3::Config) -> (Vec<bool>, bool) {
    let server = || Config::server(identity(), &[h3::ALPN]).early_key_store(keys());
    let record = (server().build().unwrap()).key_record(SERVER_NAME, h3::ALPN, version);
    let client = Config::client(trust(), &[h3::ALPN]).early_key_client(Client::new());
    let mut net = Net::new(client, server());
    net.sim[net.server].endpoint.defer_early_keys(|| {});
    net.start(Some(&record.unwrap()), None);
    let request = [
        Field::new(":method", method),
        Field::new(":scheme", "https"),
        Field::new(":authority", SERVER_NAME),
        Field::new(":path", "/"),
    ];
    let [mut asker, mut answerer] = [config, &h3::Config::default()].map(h3::Connection::new);
    let (mut sent, mut seen, deadline) = (false, Vec::new(), net.sim.now() + ms(500));
    loop {
        let now = net.sim.now();
        let host = &mut net.sim[net.client];
        let handle = host.endpoint.handles().next().unwrap();
        let side = host.side(handle);
        while let Some(event) = asker.poll(side.conn, side.bufs, now) {
            if let Event::Response { headers, .. } = event {
                assert_eq!(
                    (headers.status(), side.conn.version()),
                    (Some(204), version)
                );
                return (seen, net.sim.elapsed() < ms(30));
            }
        }
        sent = sent || asker.send_request(side.conn, &request, true).is_ok();
        assert!(net.sim.step(deadline));
        let now = net.sim.now();
        let host = &mut net.sim[net.server];
        host.endpoint.resume_handshakes(&mut host.bufs, now);
        while let Some(handle) = host.endpoint.poll_ready() {
            let side = host.side(handle);
            while let Some(event) = answerer.poll(side.conn, side.bufs, now) {
                if let Event::Request { stream, early, .. } = event {
                    seen.push(early);
                    let status = [Field::new(":status", "204")];
                    answerer
                        .send_response(side.conn, stream, &status, true)
                        .unwrap();
                }
            }
        }
    }
}

#[test]
fn a_request_is_answered_in_one_round_trip() {
    each_version(|version| {
        let config = h3::Config::default();
        assert_eq!(exchange(version, "GET", &config), (vec![true], true));
        assert_eq!(exchange(version, "POST", &config), (vec![false], false));
        let config = config.unsafe_early_requests(true);
        assert_eq!(exchange(version, "POST", &config), (vec![true], true));
    });
}

#[test]
fn a_rejected_request_is_not_sent_again_and_the_verdict_comes_with_the_event() {
    let config = || Config::server(identity(), &[h3::ALPN]).early_key_store(keys());
    let record = (config().build().unwrap()).key_record(SERVER_NAME, h3::ALPN, Version::V1);
    let client = Config::client(trust(), &[h3::ALPN]).early_key_client(Client::new());
    let mut net = Net::new(client, config().early_key_store(Fixed::new(1, 0.25)));
    net.start(Some(&record.unwrap()), None);
    let mut asker = h3::Connection::new(&h3::Config::default());
    let request = [
        Field::new(":method", "GET"),
        Field::new(":scheme", "https"),
        Field::new(":authority", SERVER_NAME),
        Field::new(":path", "/"),
    ];
    let id = asker.send_request(net.conn(), &request, true).unwrap();
    net.sim.run_for(ms(200));
    let (now, mut verdicts) = (net.sim.now(), Vec::new());
    let handle = net.sim[net.client].endpoint.handles().next().unwrap();
    let side = net.sim[net.client].side(handle);
    while let Some(event) = asker.poll(side.conn, side.bufs, now) {
        if let Event::Transport(revquic::Event::EarlyDataRejected) = event {
            verdicts.push(side.conn.early_key_verdict());
        }
    }
    assert_eq!(verdicts, [Some(Verdict::UnknownKey)]);
    net.sim.run_for(ms(200));
    let handle = net.sim[net.server].endpoint.handles().next().unwrap();
    assert!(net.sim[net.server].side(handle).peek(id).is_err());
}
