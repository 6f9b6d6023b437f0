//! Unreliable datagrams (RFC 9221).

use revquic::{Bytes, DatagramError, Event, StreamKind, Version};
use revquic_sim::*;

use crate::util::*;

fn enabled(version: Version, queue_len: usize) -> Pair {
    quiet(
        Pair::builder(version)
            .both(move |c| c.datagrams(queue_len))
            .connect(),
    )
}

fn received(pair: &mut Pair, role: Role) -> Vec<Bytes> {
    std::iter::from_fn(|| pair.side(role).dgram_recv()).collect()
}

#[test]
fn datagrams_keep_their_boundaries_from_empty_to_the_largest() {
    each_version_and_role(|version, role| {
        let mut pair = enabled(version, 16);
        let max = pair.side(role).dgram_max_writable_len().unwrap();
        assert!((1380..1452).contains(&max), "{max}");
        let sent = [0, 1, 2, 700, max, max - 1, 0].map(|len| pattern(len as u64, len));
        for datagram in &sent {
            pair.side(role).dgram_send(datagram.clone()).unwrap();
        }
        assert_eq!(
            pair.side(role).dgram_send(pattern(0, max + 1)),
            Err(DatagramError::TooLarge)
        );
        pair.settle();
        assert_eq!(pair.side(role.peer()).events(), [Event::Datagram]);
        assert_eq!(received(&mut pair, role.peer()), sent);
    });
}

#[test]
fn a_peer_without_the_extension_gets_none() {
    each_version(|version| {
        let mut pair = Pair::builder(version).client(|c| c.datagrams(4)).connect();
        assert!(pair.client().dgram_enabled() && !pair.server().dgram_enabled());
        assert_eq!(pair.client().dgram_max_writable_len(), None);
        assert_eq!(
            pair.client().dgram_send(Bytes::new()),
            Err(DatagramError::Unsupported)
        );
    });
}

#[test]
fn a_lost_datagram_is_not_resent_and_a_duplicate_not_delivered() {
    each_version(|version| {
        let mut pair = enabled(version, 4);
        pair.client().dgram_send("lost".into()).unwrap();
        intercept(&mut pair);
        pair.set_links(Link {
            duplicate: 1.0,
            ..Link::default()
        });
        pair.client().dgram_send("once".into()).unwrap();
        pair.settle();
        assert_eq!(received(&mut pair, Role::Server), ["once"]);
    });
}

#[test]
fn both_queues_are_bounded() {
    each_version(|version| {
        let mut pair = enabled(version, 4);
        for _ in 0..3 {
            (0..4).for_each(|_| pair.client().dgram_send("x".into()).unwrap());
            assert_eq!(
                pair.client().dgram_send("x".into()),
                Err(DatagramError::QueueFull)
            );
            pair.settle();
        }
        assert_eq!(received(&mut pair, Role::Server).len(), 4);
        assert_eq!(pair.server().stats().datagrams_dropped, 8);
    });
}

#[test]
fn datagrams_obey_the_congestion_window() {
    each_version(|version| {
        let mut pair = enabled(version, 200);
        (0..200).for_each(|_| pair.client().dgram_send(pattern(0, 1000)).unwrap());
        pair.run_for(ms(19));
        let stats = pair.client().stats();
        assert!(stats.in_flight <= stats.cwnd && stats.cwnd < 50_000);
        pair.settle();
        assert_eq!(received(&mut pair, Role::Server).len(), 200);
    });
}

#[test]
fn datagrams_and_a_stream_do_not_starve_each_other() {
    each_version(|version| {
        let builder = Pair::builder(version).link(Link::bottleneck(10, ms(20)));
        let mut pair = quiet(builder.both(|c| c.datagrams(32)).connect());
        let id = pair.server().stream_open(StreamKind::Uni).unwrap();
        let (mut stream_bytes, mut datagram_bytes) = (0, 0);
        let (chunk, datagram) = (pattern(0, 64 * KIB), pattern(1, 1300));
        pair.run_until(|pair| {
            _ = pair
                .server()
                .stream_send_shared(id, &mut chunk.clone(), false)
                .unwrap();
            while pair.server().dgram_send(datagram.clone()).is_ok() {}
            stream_bytes += pair.client().read(id).map_or(0, |(bytes, _)| bytes.len());
            datagram_bytes += received(pair, Role::Client).len() * datagram.len();
            stream_bytes + datagram_bytes > 2 * MIB
        });
        assert!(
            stream_bytes.min(datagram_bytes) > MIB / 2,
            "{stream_bytes} {datagram_bytes}"
        );
    });
}

#[test]
fn a_datagram_that_no_longer_fits_the_path_blocks_no_other() {
    each_version(|version| {
        let mut pair = enabled(version, 200);
        pair.set_links(Link {
            mtu: 1250,
            ..Link::default()
        });
        (0..150).for_each(|_| pair.client().dgram_send(pattern(0, 1350)).unwrap());
        pair.client().dgram_send("small".into()).unwrap();
        pair.run_for(secs(20));
        assert_eq!(received(&mut pair, Role::Server), ["small"]);
        assert!(pair.client().dgram_max_writable_len().unwrap() < 1250);
    });
}
