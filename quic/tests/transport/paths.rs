//! Connection IDs, NAT rebinding, migration and the preferred address.

use std::collections::HashSet;
use std::net::SocketAddr;

use revquic::StreamKind::Uni;
use revquic::{Addrs, Event};
use revquic_sim::*;

use crate::util::*;

/// The start of the destination connection IDs in what was recorded from `from`.
fn ids_from(sent: &[(std::time::Instant, Datagram)], from: SocketAddr) -> HashSet<Vec<u8>> {
    let short = sent
        .iter()
        .map(|(_, d)| d)
        .filter(|d| d.from == from && !d.is_long());
    short
        .map(|datagram| datagram.bytes[1..5].to_vec())
        .collect()
}

fn migrate(pair: &mut Pair, local: SocketAddr) {
    let now = pair.now();
    pair.sim.add_address(pair.client_host, local);
    pair.client().migrate(local, now).unwrap();
}

/// Sends 1 MiB from `from`, and calls `halfway` in the middle.
fn transfer_around(pair: &mut Pair, from: Role, halfway: impl FnOnce(&mut Pair)) {
    let (data, mut halfway) = (pattern(1, MIB), Some(halfway));
    let id = pair.side(from).stream_open(Uni).unwrap();
    let (mut unsent, mut read) = (data.clone(), Vec::new());
    pair.run_until(|pair| {
        _ = pair
            .side(from)
            .stream_send_shared(id, &mut unsent, false)
            .unwrap();
        read.extend(pair.side(from.peer()).read(id).unwrap_or_default().0);
        if let Some(halfway) = halfway.take_if(|_| read.len() > MIB / 2) {
            halfway(pair);
        }
        read.len() == MIB
    });
    assert!(read == data);
}

#[test]
fn connection_ids_can_be_rotated_without_end() {
    each_version_and_role(|version, role| {
        let mut pair = quiet(Pair::new(version));
        pair.set_links(Link {
            loss: 0.05,
            ..Link::default()
        });
        pair.record();
        for _ in 0..40 {
            pair.run_until(|pair| pair.side(role).rotate_connection_id().is_ok());
            pair.transfer(role, 5 * KIB);
        }
        let from = pair.host(role).addr;
        assert_eq!(ids_from(&pair.take_recording(), from).len(), 40);
    });
}

#[test]
fn a_transfer_survives_nat_rebinding() {
    each_version_and_role(|version, role| {
        for public in [addr("192.0.2.1:50001"), addr("198.51.100.1:7")] {
            let mut pair = quiet(
                Pair::builder(version)
                    .link(Link::bottleneck(20, ms(20)))
                    .connect(),
            );
            let start = pair.now();
            transfer_around(&mut pair, role, |pair| pair.rebind(CLIENT_ADDR, public));
            assert!(pair.now() - start < ms(1500), "{:?}", pair.now() - start);
            pair.settle();
            let path = Addrs::new(SERVER_ADDR, public);
            assert_eq!(pair.server().path(), path);
            assert!(pair.server().events().contains(&Event::PathChanged(path)));
        }
    });
}

#[test]
fn a_connection_survives_many_rebindings() {
    each_version(|version| {
        let mut pair = quiet(Pair::new(version));
        for port in 1..50 {
            pair.rebind(CLIENT_ADDR, SocketAddr::new(CLIENT_ADDR.ip(), port));
            pair.transfer(Role::Client, 3 * KIB);
            pair.transfer(Role::Server, 3 * KIB);
            assert!(pair.server().path_stats().len() <= 8);
        }
    });
}

#[test]
fn an_unvalidated_path_gets_three_times_what_it_sent() {
    each_version(|version| {
        let mut pair = quiet(Pair::new(version));
        let public = addr("198.51.100.1:7");
        pair.rebind(CLIENT_ADDR, public);
        pair.client().ping();
        pair.record();
        pair.flush();
        let received = pair.take_recording()[0].1.bytes.len();
        pair.sim.outage(pair.uplink, secs(1));
        pair.run_for(ms(9));
        let id = open_with(&mut pair, Role::Server, Uni, &[0; 10 * KIB], true);
        pair.record();
        pair.run_for(ms(900));
        let sent = pair
            .take_recording()
            .into_iter()
            .filter(|(_, d)| d.to == public);
        let total: usize = sent.map(|(_, d)| d.bytes.len()).sum();
        assert!(
            (1..=3 * received).contains(&total),
            "{total} for {received}"
        );
        assert_eq!(read_to_end(&mut pair, Role::Client, id).len(), 10 * KIB);
    });
}

#[test]
fn the_server_returns_to_the_old_path_when_the_new_one_never_answers() {
    each_version(|version| {
        let mut pair = quiet(Pair::new(version));
        pair.client().ping();
        for mut datagram in intercept(&mut pair) {
            datagram.from = addr("198.51.100.1:7");
            pair.inject(datagram);
        }
        pair.sim.outage(pair.uplink, secs(10));
        pair.run_for(ms(1));
        pair.transfer(Role::Server, KIB);
        assert_eq!(pair.server().path().remote, CLIENT_ADDR);
    });
}

#[test]
fn a_late_packet_from_the_old_address_does_not_move_the_connection_back() {
    each_version(|version| {
        let mut pair = quiet(Pair::new(version));
        let public = addr("198.51.100.1:7");
        pair.client().ping();
        let late = intercept(&mut pair);
        pair.rebind(CLIENT_ADDR, public);
        pair.transfer(Role::Client, KIB);
        pair.settle();
        late.into_iter().for_each(|datagram| pair.inject(datagram));
        pair.run_for(ms(1));
        assert_eq!(pair.server().path().remote, public);
    });
}

#[test]
fn a_client_migrates_in_mid_transfer_with_fresh_connection_ids() {
    each_version_and_role(|version, role| {
        for old_path_dies in [false, true] {
            let mut pair = quiet(
                Pair::builder(version)
                    .link(Link::bottleneck(20, ms(20)))
                    .connect(),
            );
            let (start, local) = (pair.now(), addr("203.0.113.5:4000"));
            pair.record();
            transfer_around(&mut pair, role, |pair| {
                migrate(pair, local);
                if old_path_dies {
                    pair.remove_address(CLIENT_ADDR);
                }
            });
            assert!(pair.now() - start < ms(1500), "{:?}", pair.now() - start);
            let path = Addrs::new(local, SERVER_ADDR);
            assert_eq!(
                (pair.client().path(), pair.server().path()),
                (path, path.reversed())
            );
            assert!(pair.client().events().contains(&Event::PathChanged(path)));

            let sent = pair.take_recording();
            assert!(ids_from(&sent, CLIENT_ADDR).is_disjoint(&ids_from(&sent, local)));
            let [old, new] = [CLIENT_ADDR, local].map(|to| {
                let to_client: Vec<_> = sent.iter().filter(|(_, d)| d.to == to).cloned().collect();
                ids_from(&to_client, SERVER_ADDR)
            });
            assert!(old.is_disjoint(&new));
        }
    });
}

#[test]
fn an_idle_client_migrates_again_and_again_under_loss() {
    each_version(|version| {
        let mut pair = quiet(Pair::new(version));
        pair.set_links(Link {
            loss: 0.1,
            ..Link::default()
        });
        for host in 1..20 {
            let local = SocketAddr::from(([203, 0, 113, host % 3], 4000));
            migrate(&mut pair, local);
            pair.run_for(secs(5));
            assert_eq!(pair.server().path().remote, local);
        }
    });
}

#[test]
fn a_new_path_starts_with_a_new_window_and_mtu() {
    each_version(|version| {
        let mut pair = quiet(Pair::new(version));
        pair.transfer(Role::Server, MIB);
        pair.settle();
        assert!(pair.server().stats().cwnd > 100_000);
        pair.set_links(Link {
            mtu: 1200,
            delay: ms(40),
            ..Link::default()
        });
        migrate(&mut pair, addr("203.0.113.5:4000"));
        pair.settle();
        let stats = pair.server().stats();
        assert!(stats.cwnd < 30_000 && stats.mtu == 1200, "{stats:?}");
        pair.transfer(Role::Server, 100 * KIB);
        assert_eq!(pair.server().stats().min_rtt, ms(80));
    });
}

#[test]
fn migration_is_refused_where_the_protocol_forbids_it() {
    each_version(|version| {
        let local = addr("203.0.113.5:4000");
        let mut pair = Pair::builder(version).start();
        let now = pair.now();
        assert!(pair.client().migrate(local, now).is_err());
        pair.settle();
        let now = pair.now();
        assert!(pair.server().migrate(local, now).is_err());

        let mut pair = quiet(
            Pair::builder(version)
                .server(|c| c.migration(false))
                .connect(),
        );
        let now = pair.now();
        assert!(pair.client().migrate(local, now).is_err());
        pair.transfer(Role::Client, KIB);
    });
}

#[test]
fn the_client_moves_to_the_preferred_address_only_if_it_answers() {
    each_version(|version| {
        for reachable in [true, false] {
            let (v4, v6) = (addr("192.0.2.99:4433"), addr("[2001:db8::1]:4433"));
            let builder = Pair::builder(version)
                .server(move |c| c.preferred_address(v4).preferred_address(v6));
            let mut pair = builder.start();
            if reachable {
                pair.sim.add_address(pair.server_host, v4);
            }
            pair.handshake();
            let time = pair.transfer(Role::Server, 300 * KIB);
            assert!(time < ms(400), "{time:?}");
            pair.run_for(secs(10));
            let expected = if reachable { v4 } else { SERVER_ADDR };
            assert_eq!(
                (pair.client().path().remote, pair.server().path().local),
                (expected, expected)
            );
            if reachable {
                pair.remove_address(SERVER_ADDR);
            }
            pair.transfer(Role::Client, 50 * KIB);
        }
    });
}

#[test]
fn a_server_that_cannot_validate_its_preferred_path_still_reaches_the_client() {
    each_version(|version| {
        let preferred = addr("192.0.2.99:4433");
        let builder = Pair::builder(version).server(move |c| c.preferred_address(preferred));
        let mut pair = builder.start();
        pair.sim.add_address(pair.server_host, preferred);
        // The client's challenge gets there, and of its later datagrams only the padded ones,
        // with the responses, are lost.
        let mut probed = false;
        pair.set_tap(move |datagram| {
            let is_check = datagram.to == preferred && datagram.bytes.len() >= 1200;
            match is_check && std::mem::replace(&mut probed, true) {
                true => Fate::Drop,
                false => Fate::Pass,
            }
        });
        pair.handshake();
        pair.run_until(|pair| pair.client().path().remote == preferred);
        for _ in 0..10 {
            pair.run_for(secs(1));
            assert_eq!(pair.server().path().local, SERVER_ADDR);
        }
        pair.clear_tap();
        pair.transfer(Role::Server, 50 * KIB);
        pair.run_for(secs(1));
        assert_eq!(pair.server().path().local, preferred);
    });
}

#[test]
fn a_rebinding_just_before_the_handshake_is_confirmed_is_survived() {
    each_version(|version| {
        let mut pair = Pair::builder(version).connect();
        pair.rebind(CLIENT_ADDR, addr("198.51.100.1:7"));
        assert!(pair.transfer(Role::Server, KIB) < ms(500));
    });
}

#[test]
fn a_server_without_spare_connection_ids_still_follows_its_client() {
    each_version(|version| {
        let mut pair = quiet(Pair::new(version));
        pair.rebind(CLIENT_ADDR, addr("198.51.100.1:7"));
        while pair.server().rotate_connection_id().is_ok() {}
        pair.client().rotate_connection_id().unwrap();
        pair.transfer(Role::Client, KIB);
        pair.transfer(Role::Server, KIB);
    });
}

#[test]
fn each_path_counts_its_own_bytes() {
    each_version(|version| {
        let mut pair = quiet(Pair::new(version));
        let (host, new, now) = (pair.client_host, addr("198.51.100.1:1000"), pair.now());
        pair.add_address(host, new);
        pair.record();
        pair.client().migrate(new, now).unwrap();
        pair.transfer(Role::Client, 20 * KIB);
        let (paths, total) = (pair.client().path_stats(), pair.client().stats().bytes_sent);
        let sent = pair.take_recording();
        let from_new = sent.iter().filter(|(_, datagram)| datagram.from == new);
        let on_wire: usize = from_new.map(|(_, datagram)| datagram.bytes.len()).sum();
        let summary = Vec::from_iter(paths.iter().map(|p| (p.addrs.local, p.active, p.validated)));
        assert_eq!(summary, [(new, true, true), (CLIENT_ADDR, false, true)]);
        assert_eq!(paths[0].bytes_sent, on_wire as u64);
        assert_eq!(paths[0].bytes_sent + paths[1].bytes_sent, total);
        assert!(paths.iter().all(|path| path.rtt >= Some(ms(20))));
    });
}
