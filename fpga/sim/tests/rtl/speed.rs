//! Throughput and latency in cycles, which do not depend on the machine.

use super::*;

const PACKETS: usize = 200;

struct Speed {
    /// Of UDP payload, from the first beat in to the last write's response.
    bits_per_cycle: f64,
    /// In an idle engine, from a frame's first beat to its write's response.
    latency: u64,
    /// The same from its last beat.
    latency_from_end: u64,
}

/// Each packet is under another key than the one before.
fn measure(packet_len: usize, reverso: bool) -> Speed {
    let Bench {
        mut board,
        mut rng,
        flow,
        ..
    } = Bench::new(8, reverso, false);
    let flows = [flow, Flow::new(&mut rng, 6, 8, reverso, false)];
    flows[1].install(&mut board);
    let mut frames = (0..=PACKETS).map(|number| {
        let overhead = 1 + 8 + if reverso { 6 } else { 2 } + 16;
        let datagram =
            flows[number % 2].seal(&mut rng, shape(number as u64, packet_len - overhead));
        assert_eq!(datagram.bytes.len(), packet_len);
        wrap(&datagram)
    });

    let start = board.cycles();
    board.send(frames.next().unwrap());
    board.run_until(|board| !board.is_sending());
    let end = board.cycles();
    board.drain();
    let idle = board.cycles();
    frames.for_each(|frame| board.send(frame));
    board.drain();
    assert_eq!(board.written.len(), 1 + PACKETS);
    Speed {
        bits_per_cycle: (8 * packet_len * PACKETS) as f64 / (board.cycles() - idle) as f64,
        latency: idle - start,
        latency_from_end: idle - end,
    }
}

#[test]
fn full_packets_move_at_100_bits_a_cycle() {
    let mut table = String::from(
        "| Packet | Format | Bits a cycle | Latency from the first beat | From the last |\n|--:|---|--:|--:|--:|\n",
    );
    for packet_len in [64, 256, 1350] {
        for (format, reverso) in [("v1", false), ("VReverso", true)] {
            let Speed {
                bits_per_cycle,
                latency,
                latency_from_end,
            } = measure(packet_len, reverso);
            table += &format!(
                "| {packet_len} | {format} | {bits_per_cycle:.1} | {latency} | {latency_from_end} |\n"
            );
            assert!(packet_len < 1350 || bits_per_cycle >= 100.0, "{table}");
        }
    }
    print!("{table}");
}
