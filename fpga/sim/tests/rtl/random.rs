//! Random traffic, judged frame by frame against BoringSSL.

use std::collections::HashSet;

use revquic::Ecn;
use revquic_fpga_sim::board::Stalls;
use revquic_fpga_sim::driver::ring_base;
use revquic_fpga_sim::frame::{Wrapping, checksum};
use revquic_fpga_sim::oracle::{NUMBER_LIMIT, judge};

use super::*;

const FLOWS: usize = 512;
const QUEUES: usize = 16;
const RING_ORDER: u32 = 6;
/// A batch goes in back to back. It has each flow at most once, since a number is expanded before
/// the packets just ahead are authenticated, which the oracle does not mimic.
const BATCH: usize = 40;
const BATCHES: usize = 400;

fn random_flows(rng: &mut Rng) -> Vec<Flow> {
    let mut flows: Vec<Flow> = Vec::new();
    for slot in 0..FLOWS {
        let (id_len, kind) = (slot % 21, slot / 21);
        let mut flow = Flow::new(rng, slot as u32, id_len, kind & 1 == 1, kind & 2 == 2);
        // Like the connections of a server, with IDs of all lengths at one address.
        if kind >= 12 {
            flow.path.local = flows[21 * (kind & 2)].path.local;
        }
        flow.queue = (slot % QUEUES) as u32;
        let anywhere = rng.range(0..NUMBER_LIMIT);
        flow.expected = rng.pick(&[0, 200, (1 << 32) - 9, anywhere, NUMBER_LIMIT - 300]);
        flows.push(flow);
    }
    flows
}

fn random_shape(rng: &mut Rng, flow: &Flow) -> Shape {
    let lens = [(); 3].map(|()| 1 + rng.index(4));
    let half = 1i64 << (flow.number_bits(lens[0]) - 1);
    let ahead = match rng.index(8) {
        0 => rng.pick(&[-half, 1 - half, half - 1, half, half + 1]),
        1 | 2 => rng.range(0..2 * half as u64) as i64 - half,
        _ => rng.index(3) as i64,
    };
    let longest = rng.pick(&[40, 40, 200, 200, 200, 1500, MAX_PACKET]);
    Shape {
        number: (flow.expected.saturating_add_signed(ahead)).min(NUMBER_LIMIT - 1),
        lens,
        next_phase: rng.chance(0.3),
        payload_len: rng.index(longest),
    }
}

fn flip(rng: &mut Rng, bytes: &mut [u8]) {
    bytes[rng.index(bytes.len())] ^= 1 << rng.index(8);
}

/// A frame for `datagram`, of which three in ten are damaged.
fn random_frame(rng: &mut Rng, mut datagram: Datagram) -> Frame {
    datagram.ecn = Ecn::from_bits(rng.index(4) as u8);
    let mut wrapping = Wrapping {
        tags: rng.index(3),
        option_words: if rng.chance(0.2) { rng.index(11) } else { 0 },
        fragment: rng.pick(&[0, 0x4000]),
        no_checksum: rng.chance(0.05),
        padding: if rng.chance(0.2) { rng.index(40) } else { 0 },
    };
    let (damage, len) = (rng.index(40), datagram.bytes.len());
    match damage {
        0 => flip(rng, &mut datagram.bytes),
        1 => flip(rng, &mut datagram.bytes[..len.min(34)]),
        2 => flip(rng, &mut datagram.bytes[len - 16..]),
        3 => datagram.bytes.truncate(rng.index(len)),
        4 => datagram.bytes.push(0),
        5 => wrapping.fragment = 1 << rng.index(14),
        _ => {}
    }
    let mut bytes = wrapping.wrap(&datagram);
    let (len, ip_at) = (bytes.len(), 14 + 4 * wrapping.tags);
    match damage {
        6 => flip(rng, &mut bytes),
        7 | 8 => flip(rng, &mut bytes[12..len.min(ip_at + 48)]),
        9 => bytes.truncate(1 + rng.index(len)),
        10 if datagram.to.is_ipv4() => {
            let header = &mut bytes[ip_at..][..20 + 4 * wrapping.option_words];
            flip(rng, &mut header[..10]);
            header[10..12].fill(0);
            let sum = checksum(header);
            header[10..12].copy_from_slice(&sum.to_be_bytes());
        }
        _ => {}
    }
    Frame {
        bytes,
        bad: damage == 11,
    }
}

fn random_stalls(rng: &mut Rng) -> Stalls {
    let mut stall = || rng.pick(&[0.0, 0.0, 0.0, 0.1, 0.3, 0.8]);
    Stalls {
        input: stall(),
        output: stall(),
        memory: stall(),
        registers: stall(),
    }
}

#[test]
fn the_engine_agrees_with_boringssl() {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut board, mut rng) = (Board::new(seed), Rng::new(seed.into()));
    let mut flows = random_flows(&mut rng);
    (0..QUEUES).for_each(|queue| board.open_queue(queue as u32, RING_ORDER));
    // Short IDs can collide.
    let mut routes = HashSet::new();
    flows.retain(|flow| routes.insert(format!("{:?}", flow.route())));
    flows.iter().for_each(|flow| _ = flow.install(&mut board));
    // Each length in use costs time, so most batches leave out those that they do not have.
    let all_lengths = board.read(REG_ID_LENGTHS);

    let (mut counts, mut heads, mut covered) = ([0; COUNTER_COUNT], [0; QUEUES], HashSet::new());
    for batch in 0..BATCHES {
        board.stalls = random_stalls(&mut rng);
        let lengths = match rng.chance(0.1) {
            true => all_lengths,
            false => (0..3).fold(0, |set, i| set | 1 << ((batch + 7 * i) % 21)),
        };
        board.write(REG_ID_LENGTHS, lengths);
        flows.sort_by_cached_key(|flow| (lengths >> flow.id.len() & 1 == 0, rng.next_u64()));
        let active = flows.partition_point(|flow| lengths >> flow.id.len() & 1 == 1);
        flows[0].next_generation(&mut rng);
        board.update(flows[0].slot, &flows[0].keys);

        let (mut opened, mut passed) = (Vec::new(), Vec::new());
        for index in 0..BATCH {
            let shape = random_shape(&mut rng, &flows[index]);
            let datagram = flows[index].seal(&mut rng, shape);
            let frame = random_frame(&mut rng, datagram);
            let judged = judge(&mut flows[..active], &frame);
            counts[*judged.as_ref().err().unwrap_or(&COUNT_OPENED)] += 1;
            if let Ok(entry) = judged {
                let flow = &flows[index];
                covered.insert((flow.id.len(), shape.lens[0], flow.reverso, shape.next_phase));
                let head = &mut heads[flow.queue as usize];
                let place = u64::from(*head % (1 << RING_ORDER));
                *head += 1u32;
                opened.push((ring_base(flow.queue) + place * ENTRY_BYTES as u64, entry));
            } else {
                passed.push(frame.clone());
            }
            board.send(frame);
        }
        board.drain();

        let written = std::mem::take(&mut board.written);
        for (burst, expected) in written.iter().zip(&opened) {
            assert_eq!(
                &(burst.address, Opened::from(burst)),
                expected,
                "batch {batch}"
            );
        }
        assert_eq!(written.len(), opened.len(), "batch {batch}");
        assert!(std::mem::take(&mut board.passed) == passed, "batch {batch}");
        for (queue, &head) in heads.iter().enumerate() {
            assert_eq!(board.read(REG_HEADS + 4 * queue), head);
            board.write(REG_TAILS + 4 * queue, head);
        }
    }

    counts[COUNT_FRAMES] = (BATCH * BATCHES) as u64;
    assert_eq!(std::array::from_fn(|index| board.counter(index)), counts);
    let [frames, opened, other, unknown, failed, ..] = counts;
    println!("{frames} frames: {opened} opened, {failed} failed, {unknown} unknown, {other} other");
    assert!(opened >= 10_000 && other.min(unknown).min(failed) >= 200);
    assert_eq!(covered.len(), 21 * 4 * 2 * 2);
}
