//! Tests of the RTL, and of the backend on it.

mod frames;
mod live;
mod random;
mod rings;
mod speed;
mod tables;
mod vectors;

use revquic_fpga::map::*;
use revquic_fpga_sim::board::{Board, Frame};
use revquic_fpga_sim::frame::wrap;
use revquic_fpga_sim::oracle::{Flow, Opened, Shape};
use revquic_sim::{Datagram, Rng};

/// An engine with one flow, on a ring that does not fill.
struct Bench {
    board: Board,
    rng: Rng,
    flow: Flow,
    entry: u32,
}

impl Bench {
    fn new(id_len: usize, reverso: bool, ipv6: bool) -> Self {
        let (mut board, mut rng) = (Board::new(id_len as u16), Rng::new(id_len as u64));
        let flow = Flow::new(&mut rng, 5, id_len, reverso, ipv6);
        board.open_queue(0, 15);
        let entry = flow.install(&mut board);
        Self {
            board,
            rng,
            flow,
            entry,
        }
    }

    fn datagram(&mut self, number: u64, payload_len: usize) -> Datagram {
        self.flow.seal(&mut self.rng, shape(number, payload_len))
    }

    fn frame(&mut self, number: u64) -> Vec<u8> {
        wrap(&self.datagram(number, 100))
    }

    /// What becomes of a good packet of the flow.
    fn try_number(&mut self, number: u64) -> usize {
        let frame = self.frame(number);
        verdict(&mut self.board, frame)
    }
}

fn shape(number: u64, payload_len: usize) -> Shape {
    Shape {
        number,
        lens: [2, 1, 3],
        next_phase: false,
        payload_len,
    }
}

const VERDICTS: [usize; 5] = [
    COUNT_OPENED,
    COUNT_OTHER,
    COUNT_UNKNOWN,
    COUNT_FAILED,
    COUNT_NO_ROOM,
];

/// The entry that a frame becomes, or the counter under which it passes through unchanged.
#[track_caller]
fn outcome(board: &mut Board, frame: impl Into<Frame>) -> Result<Opened, usize> {
    let (frame, before) = (frame.into(), VERDICTS.map(|index| board.counter(index)));
    board.send(frame.clone());
    board.drain();
    let counted = VERDICTS.into_iter().zip(before);
    let mut counted = counted.filter(|&(index, before)| board.counter(index) != before);
    let (verdict, _) = counted.next().expect("a count");
    assert_eq!(counted.next(), None);
    if verdict == COUNT_OPENED {
        return Ok(Opened::from(&board.written.pop().expect("an entry")));
    }
    assert_eq!(board.passed.pop(), Some(frame));
    Err(verdict)
}

#[track_caller]
fn verdict(board: &mut Board, frame: impl Into<Frame>) -> usize {
    outcome(board, frame).err().unwrap_or(COUNT_OPENED)
}
