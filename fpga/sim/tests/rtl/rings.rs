//! The rings and the interrupt.

use revquic_fpga_sim::driver::ring_base;

use super::*;

#[test]
fn a_full_ring_passes_packets_through_and_still_follows_their_numbers() {
    for order in [0, 3] {
        let mut bench = Bench::new(8, false, false);
        bench.board.open_queue(0, order);
        for number in 0..20 {
            let frame = bench.frame(30_000 * number);
            bench.board.send(frame);
            bench.board.drain();
        }
        assert_eq!(bench.board.written.len(), 1 << order);
        assert_eq!(bench.board.counter(COUNT_NO_ROOM), 20 - (1 << order));
        bench.board.write(REG_TAILS, 1);
        assert_eq!(bench.try_number(600_000), COUNT_OPENED);
        assert_eq!(bench.try_number(600_001), COUNT_NO_ROOM);
    }
}

#[test]
fn a_burst_of_packets_never_overruns_the_ring() {
    let mut bench = Bench::new(8, false, false);
    bench.board.open_queue(0, 2);
    bench.board.stalls.memory = 0.9;
    for number in 0..12 {
        let frame = wrap(&bench.datagram(number, 4));
        bench.board.send(frame);
    }
    // The head counts only what is in memory.
    bench.board.run_until(|board| {
        assert!(board.read(REG_HEADS) as usize <= board.written.len());
        board.written.len() + board.passed.len() == 12
    });
    let places = (bench.board.written.iter()).map(|burst| burst.address - ring_base(0));
    assert!(places.eq((0..4).map(|index| index * ENTRY_BYTES as u64)));
}

#[test]
fn the_interrupt_is_high_while_an_armed_queue_has_entries() {
    let mut bench = Bench::new(8, false, false);
    bench.flow.queue = 3;
    bench.board.open_queue(3, 4);
    bench
        .board
        .command_on(CMD_REMOVE_ID, ARG_ENTRY, bench.entry);
    bench.flow.install(&mut bench.board);
    let after = |board: &mut Board, at, value| {
        board.write(at, value);
        let pending = board.read(REG_IRQ_PENDING);
        assert_eq!(board.irq(), pending != 0);
        pending
    };
    assert_eq!(after(&mut bench.board, REG_IRQ_ARM, 0b1001), 0);
    assert_eq!(bench.try_number(0), COUNT_OPENED);
    assert!(bench.board.irq());
    assert_eq!(after(&mut bench.board, REG_IRQ_DISARM, 0b0001), 0b1000);
    assert_eq!(after(&mut bench.board, REG_IRQ_DISARM, 0b1000), 0);
    assert_eq!(after(&mut bench.board, REG_IRQ_ARM, 0b1000), 0b1000);
    assert_eq!(after(&mut bench.board, REG_TAILS + 4 * 3, 1), 0);
}

#[test]
fn a_failed_write_closes_the_queue_and_is_never_published() {
    let mut bench = Bench::new(8, false, false);
    assert_eq!(bench.try_number(0), COUNT_OPENED);
    bench.board.write(REG_TAILS, 1);
    bench.board.write(REG_IRQ_ARM, 1);
    bench.board.memory_fails = true;
    let frame = bench.frame(1);
    bench.board.send(frame);
    bench.board.drain();
    bench.board.memory_fails = false;
    assert_eq!(bench.try_number(2), COUNT_NO_ROOM);
    assert_eq!(bench.board.read(REG_HEADS) as usize, HEAD_FAILED | 1);
    assert_eq!(bench.board.counter(COUNT_BUS_ERRORS), 1);
    assert!(bench.board.irq());
    bench.board.open_queue(0, 4);
    assert_eq!(bench.try_number(3), COUNT_OPENED);
    assert_eq!(bench.board.read(REG_HEADS), 1);
}
