//! Reading in place: one slice, few copies, bounded memory.

use revquic::StreamKind::{Bidi, Uni};
use revquic::{AppRecvBufMap, ConfigBuilder, ReadError, Version};
use revquic_sim::*;

use crate::util::*;

/// The share of a download that was copied after decryption.
fn copied_share(builder: PairBuilder, len: usize) -> f64 {
    let mut pair = builder.connect();
    pair.transfer(Role::Server, len);
    let stats = pair.client().stats();
    assert_eq!(stats.stream_bytes, len as u64);
    let share = stats.copied_bytes as f64 / len as f64;
    println!("copied {:.3}%", 100.0 * share);
    share
}

#[test]
fn one_peek_shows_many_packets_as_one_slice() {
    each_version(|version| {
        let mut pair = Pair::builder(version).link(Link::faulty(0.05)).connect();
        let data = pattern(1, 500 * KIB);
        let id = open_with(&mut pair, Role::Server, Uni, &data, true);
        pair.run_until(|pair| pair.client().peek(id).is_ok_and(|peek| peek.fin));
        assert!(pair.client().peek(id).unwrap().data == data);
        pair.client().consume(id, 1000).unwrap();
        assert!(pair.client().peek(id).unwrap().data == &data[1000..]);
    });
}

#[test]
fn a_clean_download_is_hardly_copied() {
    each_version(|version| {
        for delivery in [Delivery::Single, Delivery::Batched] {
            let link = Link {
                queue: u64::MAX,
                ..Link::bottleneck(100, ms(10))
            };
            let share = copied_share(
                Pair::builder(version).link(link).delivery(delivery),
                16 * MIB,
            );
            assert!(
                share
                    < if version == Version::Reverso {
                        0.01
                    } else {
                        0.05
                    }
            );
        }
    });
}

#[test]
fn reverso_places_reordered_packets_too() {
    for delivery in [Delivery::Single, Delivery::Batched] {
        let link = Link {
            reorder: 0.2,
            reorder_delay: ms(2),
            loss: 0.005,
            ..Link::bottleneck(50, ms(20))
        };
        let builder = Pair::builder(Version::Reverso)
            .link(link)
            .delivery(delivery);
        assert!(copied_share(builder, 8 * MIB) < 0.03);
    }
}

#[test]
fn prediction_rests_while_streams_share_packets() {
    each_version(|version| {
        let mut pair = Pair::builder(version).connect();
        for seed in 0..100 {
            open_with(&mut pair, Role::Server, Uni, &pattern(seed, 2 * KIB), true);
        }
        pair.settle();
        let stats = pair.client().stats();
        assert_eq!(stats.stream_bytes, 200 * KIB as u64);
        let share = stats.copied_bytes as f64 / stats.stream_bytes as f64;
        assert!(share < 1.1, "{share}");
    });
}

#[test]
fn without_placement_every_byte_is_counted_as_copied() {
    each_version(|version| {
        assert!(copied_share(Pair::builder(version).client(|c| c.placement(false)), MIB) >= 1.0);
        let unguessed = copied_share(
            Pair::builder(version).client(|c| c.predict_placement(false)),
            MIB,
        );
        assert_eq!(unguessed >= 1.0, version != Version::Reverso);
    });
}

#[test]
fn the_copying_read_reports_the_fin_with_the_last_byte() {
    each_version(|version| {
        let mut pair = Pair::new(version);
        let data = pattern(1, 2500);
        let id = open_with(&mut pair, Role::Client, Uni, &data, true);
        pair.settle();
        let Side { conn, bufs } = pair.server();
        let mut out = [0; 1000];
        for (index, chunk) in data.chunks(1000).enumerate() {
            let read = conn.stream_recv(id, &mut out, bufs).unwrap();
            assert_eq!((&out[..read.len], read.fin), (chunk, index == 2));
        }
        assert_eq!(
            conn.stream_recv(id, &mut out, bufs),
            Err(ReadError::UnknownStream)
        );
    });
}

#[test]
fn taken_bytes_are_not_copied_and_never_change() {
    each_version(|version| {
        let mut pair = Pair::builder(version).link(Link::faulty(0.03)).connect();
        let data = pattern(1, 2 * MIB);
        let id = pair.server().stream_open(Uni).unwrap();
        let (mut unsent, mut taken, mut total) = (data.clone(), Vec::new(), 0);
        pair.run_until(|pair| {
            _ = pair
                .server()
                .stream_send_shared(id, &mut unsent, false)
                .unwrap();
            let Side { conn, bufs } = pair.client();
            if let Ok(peek) = conn.stream_peek(id, bufs)
                && !peek.data.is_empty()
            {
                let (at, len) = (peek.data.as_ptr(), peek.data.len());
                let owned = conn.stream_take(id, len, bufs).unwrap();
                assert_eq!(owned.as_ptr(), at);
                taken.push(owned);
                total += len;
            }
            total == data.len()
        });
        drop(pair);
        assert!(taken.concat() == data);
    });
}

#[test]
fn shared_bytes_are_held_until_acknowledged_and_no_longer() {
    each_version(|version| {
        let mut pair = Pair::new(version);
        let data = pattern(1, 10 * KIB);
        let id = pair.client().stream_open(Uni).unwrap();
        _ = pair
            .client()
            .stream_send_shared(id, &mut data.clone(), false)
            .unwrap();
        pair.flush();
        assert!(!data.is_unique(), "the bytes were copied");
        pair.settle();
        assert!(data.is_unique());
    });
}

#[test]
fn an_echo_sends_from_the_slice_that_it_reads() {
    each_version(|version| {
        let mut pair = Pair::new(version);
        let id = open_with(&mut pair, Role::Client, Bidi, b"echo", true);
        pair.settle();
        let Side { conn, bufs } = pair.server();
        let peek = conn.stream_peek(id, bufs).unwrap();
        let written = conn.stream_send(id, peek.data, peek.fin).unwrap();
        conn.stream_consumed(id, written.len, bufs).unwrap();
        assert_eq!(read_to_end(&mut pair, Role::Client, id), b"echo");
        assert_no_streams(&mut pair);
    });
}

#[test]
fn another_map_is_a_clear_error() {
    each_version(|version| {
        let mut pair = Pair::new(version);
        let id = open_with(&mut pair, Role::Client, Uni, b"data", true);
        pair.settle();
        let mut other = AppRecvBufMap::default();
        assert_eq!(
            pair.server().stream_peek(id, &other).err(),
            Some(ReadError::WrongMap)
        );
        assert_eq!(
            pair.server().stream_consumed(id, 1, &mut other),
            Err(ReadError::WrongMap)
        );
        assert_eq!(read_to_end(&mut pair, Role::Server, id), b"data");
    });
}

#[test]
fn a_lagging_reader_needs_bounded_memory_and_few_copies() {
    each_version(|version| {
        let mut pair = Pair::builder(version)
            .client(fixed_windows(128 * KIB, 128 * KIB))
            .connect();
        let data = pattern(1, 16 * MIB);
        let id = pair.server().stream_open(Uni).unwrap();
        let (mut unsent, mut read) = (data.clone(), 0);
        pair.run_until(|pair| {
            _ = pair
                .server()
                .stream_send_shared(id, &mut unsent, false)
                .unwrap();
            let peeked = pair.client().peek(id).map_or(&[][..], |peek| peek.data);
            assert!(data[read..].starts_with(peeked));
            let len = peeked.len().saturating_sub(10 * KIB);
            pair.client().consume(id, len).unwrap();
            read += len;
            // A block that is often compacted may grow to 32 windows, beside the spare one.
            assert!(pair.client().bufs.allocated() <= 34 * 128 * KIB);
            read == data.len() - 10 * KIB
        });
        assert!(pair.client().stats().copied_bytes < MIB as u64);
    });
}

#[test]
fn a_small_budget_stops_windows_from_growing_but_not_the_transfer() {
    each_version(|version| {
        let windows = |c: ConfigBuilder| {
            c.stream_window(32 << 10, 16 << 20)
                .connection_window(32 << 10, 16 << 20)
        };
        let mut pair = Pair::builder(version).server(windows).start();
        pair.host(Role::Server).bufs = AppRecvBufMap::with_budget(200 * KIB);
        pair.handshake();
        pair.transfer(Role::Client, 4 * MIB);
        pair.settle();
        let id = open_with(&mut pair, Role::Client, Uni, b"x", false);
        pair.settle();
        assert_eq!(pair.server().stream_want(id, MIB), Err(ReadError::TooLarge));
        assert!(pair.client().stream_capacity(id).unwrap() <= 200 * KIB);
    });
}
