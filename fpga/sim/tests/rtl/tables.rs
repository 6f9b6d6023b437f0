//! Commands, registers, and the life of keys.

use revquic_fpga::device::Route;
use revquic_fpga_sim::oracle::random;

use super::*;

fn secrets(flow: &Flow) -> [&[u8]; 5] {
    let (keys, ivs) = (&flow.keys.keys, &flow.keys.ivs);
    [&flow.header_key, &keys[0], &keys[1], &ivs[0], &ivs[1]]
}

#[test]
fn no_key_is_left_anywhere_after_a_wipe_or_a_reset() {
    let removals: [fn(&mut Board); 3] = [
        |board| board.command_on(CMD_WIPE, ARG_SLOT, 5),
        |board| _ = board.command(CMD_RESET, &[]).unwrap(),
        Board::reset,
    ];
    for remove in removals {
        let mut bench = Bench::new(8, true, false);
        assert_eq!(bench.try_number(0), COUNT_OPENED);
        assert!(
            secrets(&bench.flow)
                .iter()
                .all(|secret| bench.board.holds(secret))
        );
        remove(&mut bench.board);
        assert!(
            !secrets(&bench.flow)
                .iter()
                .any(|secret| bench.board.holds(secret))
        );
        assert_eq!(bench.try_number(1), COUNT_UNKNOWN);

        // Nor does the wiped slot work with keys of zeros.
        bench.flow.header_key = [0; 16];
        (bench.flow.keys.keys, bench.flow.keys.ivs) = Default::default();
        bench.flow.reverso = false;
        assert_eq!(bench.try_number(0), COUNT_UNKNOWN);
    }
}

#[test]
fn no_register_reveals_a_key() {
    let Bench {
        mut board, flow, ..
    } = Bench::new(8, false, false);
    let words = secrets(&flow).concat();
    let words: Vec<_> = words
        .as_chunks()
        .0
        .iter()
        .map(|word| u32::from_le_bytes(*word))
        .collect();
    board.write(REG_ARGS + ARG_KEY, words[0]);
    for at in (0..WINDOW_BYTES).step_by(4) {
        assert!(!words.contains(&board.read(at)), "at {at:#x}");
    }
}

#[test]
fn bad_commands_and_accesses_change_nothing() {
    let mut bench = Bench::new(8, false, false);
    let board = &mut bench.board;
    assert_eq!(board.read(REG_MAGIC) as usize, DEVICE_MAGIC);
    assert_eq!(board.read(REG_VERSION) as usize, DEVICE_VERSION);
    let [slots, ids, queues] = [REG_SLOTS, REG_IDS, REG_QUEUES].map(|at| board.read(at));
    for (code, arg, value) in [
        (0, ARG_SLOT, 5),
        (CMD_CLOSE_QUEUE + 1, ARG_SLOT, 5),
        (CMD_WIPE + 16, ARG_SLOT, 5),
        (CMD_WIPE, ARG_SLOT, slots + 5),
        (CMD_REMOVE_ID, ARG_ENTRY, ids + bench.entry),
        (CMD_CLOSE_QUEUE, ARG_QUEUE, queues),
        (CMD_ADD_ID, ARG_ID_LEN, 21),
        (CMD_ADD_ID, ARG_PORT, 1 << 16),
        (CMD_INSTALL, ARG_REVERSO, 2),
        (CMD_RAISE, ARG_NUMBER + 4, 1 << 31),
        (CMD_OPEN_QUEUE, ARG_RING_ORDER, 16),
        (CMD_OPEN_QUEUE, ARG_RING_BASE, 1024),
    ] {
        let result = board.command(code, &[(arg, &value.to_le_bytes())]);
        assert_eq!(result, Err(STATUS_INVALID), "command {code}");
    }
    assert!(!board.try_write(REG_COMMAND, CMD_RESET as u32, 0b0001));
    assert!(!board.try_write(REG_COMMAND + 1, CMD_RESET as u32, 0b1111));
    assert_eq!(board.try_read(REG_MAGIC + 2), None);
    assert_eq!(bench.try_number(0), COUNT_OPENED);
}

#[test]
fn the_expected_number_rises_only_by_authentication_or_by_command() {
    let mut bench = Bench::new(8, false, false);
    let mut forged = bench.datagram(30_000, 100);
    *forged.bytes.last_mut().unwrap() ^= 1;
    assert_eq!(verdict(&mut bench.board, wrap(&forged)), COUNT_FAILED);
    assert_eq!(bench.try_number(70_000), COUNT_FAILED);
    assert_eq!(bench.try_number(40_000), COUNT_OPENED);
    assert_eq!(bench.try_number(70_000), COUNT_OPENED);

    assert_eq!(bench.try_number(1 << 40), COUNT_FAILED);
    bench.board.raise(5, 1 << 40);
    bench.board.raise(5, 0);
    assert_eq!(bench.try_number(1 << 40), COUNT_OPENED);
}

#[test]
fn the_id_table_refuses_twins_and_overflow_and_reuses_entries() {
    let mut bench = Bench::new(8, false, false);
    let route = bench.flow.route();
    assert_eq!(bench.board.add_route(6, &route), Err(STATUS_EXISTS));
    let mut entries = std::collections::HashSet::from([bench.entry]);
    loop {
        let id = random::<8>(&mut bench.rng).to_vec();
        match bench.board.add_route(
            6,
            &Route {
                id,
                ..route.clone()
            },
        ) {
            Ok(entry) => assert!(entries.insert(entry)),
            Err(state) => break assert_eq!(state, STATUS_FULL),
        }
    }
    println!("the first refusal came after {} IDs", entries.len());
    assert!(entries.len() > 1024);
    assert_eq!(bench.try_number(0), COUNT_OPENED);
    bench
        .board
        .command_on(CMD_REMOVE_ID, ARG_ENTRY, bench.entry);
    assert_eq!(bench.try_number(1), COUNT_UNKNOWN);
    assert_eq!(bench.board.add_route(5, &route), Ok(bench.entry));
    assert_eq!(bench.try_number(2), COUNT_OPENED);
}

#[test]
fn commands_fall_between_packets() {
    let mut bench = Bench::new(8, true, false);
    for delay in 0..120 {
        // The next key is in the slot both before and after the update, so none of these may fail.
        let generation = bench.flow.keys.generation + 1;
        for number in 0..8 {
            let next_phase = Shape {
                next_phase: true,
                ..shape(number, 300)
            };
            let datagram = bench.flow.seal(&mut bench.rng, next_phase);
            bench.board.send(wrap(&datagram));
        }
        bench.board.run(delay);
        bench.flow.next_generation(&mut bench.rng);
        bench.board.update(5, &bench.flow.keys);
        bench.board.drain();
        let opened = (bench.board.written.drain(..)).map(|burst| Opened::from(&burst).generation);
        assert!(opened.eq([generation; 8]), "after {delay} cycles");
    }
}

#[test]
fn nothing_is_written_once_a_removal_is_done() {
    let mut bench = Bench::new(8, false, false);
    bench.board.stalls.memory = 0.8;
    for delay in (0..200).step_by(3) {
        for number in 0..20 {
            let frame = bench.frame(number);
            bench.board.send(frame);
        }
        bench.board.run(delay);
        match delay % 2 {
            0 => bench.board.command_on(CMD_WIPE, ARG_SLOT, 5),
            _ => bench.board.command_on(CMD_CLOSE_QUEUE, ARG_QUEUE, 0),
        }
        let written = bench.board.written.len();
        bench.board.drain();
        assert_eq!(bench.board.written.len(), written);
        assert!(bench.board.passed.drain(..).count() > 0);
        bench
            .board
            .command_on(CMD_REMOVE_ID, ARG_ENTRY, bench.entry);
        bench.board.open_queue(0, 15);
        bench.flow.install(&mut bench.board);
    }
    assert!(bench.board.written.len() > 100);
}
