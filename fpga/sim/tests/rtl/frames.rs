//! Which frames the parser and the lookup let in.

use std::net::{Ipv4Addr, SocketAddr};

use revquic_fpga_sim::board::Stalls;
use revquic_fpga_sim::frame::Wrapping;
use revquic_fpga_sim::oracle::judge;

use super::*;

#[test]
fn no_flipped_bit_and_no_cut_gets_a_packet_opened() {
    for reverso in [false, true] {
        let mut bench = Bench::new(8, reverso, reverso);
        let good = bench.datagram(0, 21);
        for bit in 0..8 * good.bytes.len() {
            let mut damaged = good.clone();
            damaged.bytes[bit / 8] ^= 1 << (bit % 8);
            assert_ne!(verdict(&mut bench.board, wrap(&damaged)), COUNT_OPENED);
        }
        let frame = wrap(&good);
        for len in 1..frame.len() {
            // The whole frame first, so that stale bytes would complete the cut one.
            assert_eq!(verdict(&mut bench.board, frame.clone()), COUNT_OPENED);
            assert_eq!(
                verdict(&mut bench.board, frame[..len].to_vec()),
                COUNT_OTHER
            );
        }
    }
}

#[test]
fn every_small_payload_and_the_largest_are_opened() {
    let mut bench = Bench::new(20, false, true);
    let largest = MAX_PACKET - 23 - 16;
    for len in (0..70).chain(largest - 17..largest + 2) {
        let wrapping = Wrapping {
            tags: 2,
            ..Wrapping::default()
        };
        let frame = Frame::from(wrapping.wrap(&bench.datagram(0, len)));
        let expected = judge(std::slice::from_mut(&mut bench.flow), &frame);
        assert_eq!(expected.is_ok(), (2..=largest).contains(&len));
        assert_eq!(outcome(&mut bench.board, frame), expected);
    }
}

#[test]
fn what_is_not_a_plain_udp_datagram_passes_through() {
    let plain = Wrapping::default();
    let mut v4 = Bench::new(8, false, false);
    let good = v4.datagram(0, 100);
    for wrapping in [
        Wrapping { tags: 3, ..plain },
        Wrapping {
            fragment: 0x2000,
            ..plain
        },
        Wrapping {
            fragment: 1,
            ..plain
        },
        Wrapping {
            padding: 9000,
            ..plain
        },
    ] {
        assert_eq!(verdict(&mut v4.board, wrapping.wrap(&good)), COUNT_OTHER);
    }
    let map = |address: SocketAddr| {
        let ip: Ipv4Addr = address.ip().to_string().parse().unwrap();
        SocketAddr::from((ip.to_ipv6_mapped(), address.port()))
    };
    let mapped = Datagram::new(map(good.from), map(good.to), good.bytes.clone());
    assert_eq!(verdict(&mut v4.board, wrap(&mapped)), COUNT_OTHER);
    assert_eq!(verdict(&mut v4.board, wrap(&good)), COUNT_OPENED);

    let mut v6 = Bench::new(8, false, true);
    let good = v6.datagram(0, 100);
    let unchecked = Wrapping {
        no_checksum: true,
        ..plain
    };
    assert_eq!(verdict(&mut v6.board, unchecked.wrap(&good)), COUNT_OTHER);
    for next_header in [0, 6, 44] {
        let mut frame = wrap(&good);
        frame[20] = next_header;
        assert_eq!(verdict(&mut v6.board, frame), COUNT_OTHER);
    }
    assert_eq!(verdict(&mut v6.board, wrap(&good)), COUNT_OPENED);
}

#[test]
fn the_destination_must_match_and_the_source_only_without_an_id() {
    let elsewhere = |address: SocketAddr| {
        let other_ip = SocketAddr::from(([192, 0, 2, 9], address.port()));
        [other_ip, SocketAddr::new(address.ip(), address.port() ^ 1)]
    };
    for (id_len, from_elsewhere) in [(0, COUNT_UNKNOWN), (1, COUNT_OPENED), (20, COUNT_OPENED)] {
        let mut bench = Bench::new(id_len, false, false);
        let good = bench.datagram(0, 100);
        for to in elsewhere(good.to) {
            let frame = wrap(&Datagram { to, ..good.clone() });
            assert_eq!(verdict(&mut bench.board, frame), COUNT_UNKNOWN);
        }
        for from in elsewhere(good.from) {
            let frame = wrap(&Datagram {
                from,
                ..good.clone()
            });
            assert_eq!(verdict(&mut bench.board, frame), from_elsewhere);
        }
    }
}

#[test]
fn a_stopped_output_holds_the_input_and_loses_nothing() {
    for len in [1, 60, 1500, 20_000] {
        let mut bench = Bench::new(8, false, false);
        let others =
            (0..(30_000 / len).clamp(2, 700)).map(|seed| revquic_sim::pattern(seed as u64, len));
        let others: Vec<_> = others.map(|bytes| Frame::from(bytes.to_vec())).collect();
        bench.board.stalls.output = 1.0;
        for (number, other) in (0..).zip(&others) {
            let frame = bench.frame(number);
            bench.board.send(frame);
            bench.board.send(other.clone());
        }
        bench.board.run(4000);
        assert!(bench.board.is_sending());
        // Keys can be changed even then.
        bench.board.update(bench.flow.slot, &bench.flow.keys);
        bench.board.stalls = Stalls::default();
        bench.board.drain();
        assert!(bench.board.passed == others);
        let numbers = (bench.board.written.iter()).map(|burst| Opened::from(burst).number);
        assert!(numbers.eq(0..others.len() as u64));
    }
}
