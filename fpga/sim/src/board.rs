//! What surrounds the engine on a board: a MAC, a network stack, a processor and its memory.

use std::collections::VecDeque;

use revquic_fpga::map::*;
use revquic_sim::Rng;

use crate::model::{Beat, EngineInputs, EngineModel, EngineOutputs};

const SLAVE_ERROR: u8 = 2;
/// More cycles than any one access, command or frame takes, however much the buses stall.
const PATIENCE: u64 = 100_000;

/// An Ethernet frame on a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// Without the preamble and the FCS.
    pub bytes: Vec<u8>,
    /// Whether the MAC found an error.
    pub bad: bool,
}

impl From<Vec<u8>> for Frame {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, bad: false }
    }
}

/// A write of the engine to memory.
#[derive(Clone, Debug)]
pub struct Burst {
    /// The bus address.
    pub address: u64,
    /// What was written there.
    pub bytes: Vec<u8>,
}

/// The probability that each neighbour holds the engine up in a cycle.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stalls {
    /// The MAC has no beat.
    pub input: f64,
    /// The network stack takes no beat.
    pub output: f64,
    /// The memory takes no address or beat, or delays its response.
    pub memory: f64,
    /// The processor delays a part of an access.
    pub registers: f64,
}

/// The RTL with a model of each of its buses.
pub struct Board {
    /// How the buses behave from now on.
    pub stalls: Stalls,
    /// Whether memory answers writes with an error.
    pub memory_fails: bool,
    /// Frames that were passed through, for the user to take.
    pub passed: Vec<Frame>,
    /// Writes to memory that succeeded, for the user to take.
    pub written: Vec<Burst>,
    model: EngineModel,
    inputs: EngineInputs,
    outputs: EngineOutputs,
    rng: Rng,
    cycles: u64,
    unsent: VecDeque<Beat>,
    /// Frames that have neither come out nor been written.
    inside: usize,
    passing: Vec<u8>,
    addresses: VecDeque<(u64, usize)>,
    writing: Vec<u8>,
    unanswered: VecDeque<Vec<u8>>,
}

impl Board {
    /// An engine that has finished its reset. `seed` decides its state before that, and the stalls.
    pub fn new(seed: u16) -> Self {
        let mut board = Self {
            stalls: Stalls::default(),
            memory_fails: false,
            passed: Vec::new(),
            written: Vec::new(),
            model: EngineModel::new(seed),
            inputs: EngineInputs::default(),
            outputs: EngineOutputs::default(),
            rng: Rng::new(seed.into()),
            cycles: 0,
            unsent: VecDeque::new(),
            inside: 0,
            passing: Vec::new(),
            addresses: VecDeque::new(),
            writing: Vec::new(),
            unanswered: VecDeque::new(),
        };
        board.reset();
        board
    }

    /// Pulls the reset line, which loses what is under way, and waits for the engine.
    pub fn reset(&mut self) {
        self.inputs = EngineInputs::default();
        self.inputs.reset = true;
        for _ in 0..4 {
            self.model.tick(&self.inputs);
        }
        (self.inputs.reset, self.outputs, self.inside) = (false, EngineOutputs::default(), 0);
        self.unsent.clear();
        self.passing.clear();
        self.addresses.clear();
        self.writing.clear();
        self.unanswered.clear();
        self.wait_for_command();
    }

    /// Cycles so far.
    pub fn cycles(&self) -> u64 {
        self.cycles
    }

    /// The interrupt line.
    pub fn irq(&self) -> bool {
        self.outputs.irq
    }

    /// Whether `bytes` stand in any register or memory of the design.
    pub fn holds(&self, bytes: &[u8]) -> bool {
        self.model.holds(bytes)
    }

    /// Queues a frame at the MAC.
    pub fn send(&mut self, frame: impl Into<Frame>) {
        let Frame { bytes, bad } = frame.into();
        assert!(!bytes.is_empty());
        for (index, chunk) in bytes.chunks(16).enumerate() {
            // The bytes that are not kept must not matter.
            let mut data = [0; 16];
            self.rng.fill(&mut data);
            data[..chunk.len()].copy_from_slice(chunk);
            let (keep, last) = (0xffff >> (16 - chunk.len()), 16 * index + 16 >= bytes.len());
            let user = bad && last;
            self.unsent.push_back(Beat {
                data,
                keep,
                last,
                user,
            });
        }
        self.inside += 1;
    }

    /// Whether the MAC still has beats to give.
    pub fn is_sending(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Runs until every frame has come out or been written.
    pub fn drain(&mut self) {
        while self.inside > 0 {
            let before = self.inside;
            self.run_until(|board| board.inside < before);
        }
    }

    /// Runs until `done`.
    #[track_caller]
    pub fn run_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let limit = self.cycles + PATIENCE;
        while !done(self) {
            assert!(self.cycles < limit, "the engine hangs");
            self.tick();
        }
    }

    /// Runs for some cycles.
    pub fn run(&mut self, cycles: usize) {
        (0..cycles).for_each(|_| self.tick());
    }

    /// Reads a register.
    pub fn read(&mut self, at: usize) -> u32 {
        self.try_read(at).expect("a read without an error")
    }

    /// Reads a register, or returns `None` for a bus error.
    pub fn try_read(&mut self, at: usize) -> Option<u32> {
        (self.inputs.read_at, self.inputs.read_valid) = (at as u16, true);
        self.run_until(|board| {
            let is_done = board.inputs.value_ready && board.outputs.value_valid;
            board.inputs.value_ready = !is_done && !board.rng.chance(board.stalls.registers);
            is_done
        });
        (self.outputs.read_response == 0).then_some(self.outputs.value)
    }

    /// Writes a register.
    pub fn write(&mut self, at: usize, value: u32) {
        assert!(self.try_write(at, value, 0xf), "a write without an error");
    }

    /// Writes the bytes that `strobes` names, or returns false for a bus error.
    pub fn try_write(&mut self, at: usize, value: u32, strobes: u8) -> bool {
        let pins = &mut self.inputs;
        (pins.write_at, pins.write_data, pins.write_strobes) = (at as u16, value, strobes);
        let (mut has_address, mut has_data) = (true, true);
        self.run_until(|board| {
            let mut goes = || !board.rng.chance(board.stalls.registers);
            let pins = &mut board.inputs;
            pins.write_address_valid |= goes() && std::mem::take(&mut has_address);
            pins.write_data_valid |= goes() && std::mem::take(&mut has_data);
            let is_done = pins.response_ready && board.outputs.response_valid;
            pins.response_ready = !is_done && goes();
            is_done
        });
        self.outputs.write_response == 0
    }

    /// `STATUS`, once no command runs.
    pub fn wait_for_command(&mut self) -> u32 {
        let mut status = 0;
        self.run_until(|board| {
            status = board.read(REG_STATUS);
            status as usize & 7 != STATUS_BUSY
        });
        status
    }

    /// One of the counters.
    pub fn counter(&mut self, index: usize) -> u64 {
        let at = REG_COUNTERS + 8 * index;
        u64::from(self.read(at)) | u64::from(self.read(at + 4)) << 32
    }

    fn tick(&mut self) {
        let waited = self.waiting_outputs(&self.outputs);
        self.offer();
        self.outputs = self.model.tick(&self.inputs);
        self.cycles += 1;
        waited.assert_kept(&self.outputs);
        self.finish_handshakes();
    }

    /// What the engine offered in the last cycle without being served.
    fn waiting_outputs(&self, outputs: &EngineOutputs) -> Waiting {
        Waiting {
            pass: passing(outputs).filter(|_| !self.inputs.pass_ready),
            burst: addressing(outputs).filter(|_| !self.inputs.burst_ready),
            data: writing(outputs).filter(|_| !self.inputs.dma_ready),
        }
    }

    fn offer(&mut self) {
        let (pins, stalls) = (&mut self.inputs, self.stalls);
        let mut goes = |stall| !self.rng.chance(stall);
        if let Some(&beat) = self.unsent.front().filter(|_| goes(stalls.input)) {
            (pins.frame, pins.frame_valid) = (beat, true);
        }
        pins.pass_ready = goes(stalls.output);
        pins.burst_ready = goes(stalls.memory);
        pins.dma_ready = goes(stalls.memory);
        let can_answer = !self.addresses.is_empty() && !self.unanswered.is_empty();
        if can_answer && !pins.dma_response_valid && goes(stalls.memory) {
            pins.dma_response_valid = true;
            pins.dma_response = if self.memory_fails { SLAVE_ERROR } else { 0 };
        }
    }

    fn finish_handshakes(&mut self) {
        let (pins, outputs) = (&mut self.inputs, &self.outputs);
        pins.read_valid &= !outputs.read_ready;
        pins.write_address_valid &= !outputs.write_address_ready;
        pins.write_data_valid &= !outputs.write_data_ready;
        if pins.frame_valid && outputs.frame_ready {
            self.unsent.pop_front();
            pins.frame_valid = false;
        }
        if let Some(beat) = passing(outputs).filter(|_| pins.pass_ready) {
            let kept = (0..16).filter(|i| beat.keep >> i & 1 == 1);
            self.passing.extend(kept.map(|i| beat.data[i]));
            if beat.last {
                let bytes = std::mem::take(&mut self.passing);
                self.passed.push(Frame {
                    bytes,
                    bad: beat.user,
                });
                self.inside -= 1;
            }
        }
        if let Some((address, last_beat)) = addressing(outputs).filter(|_| pins.burst_ready) {
            let len = 16 * (usize::from(last_beat) + 1);
            assert!(
                address as usize % 4096 + len <= 4096,
                "a burst crosses a page"
            );
            self.addresses.push_back((address, len));
        }
        if let Some((data, last)) = writing(outputs).filter(|_| pins.dma_ready) {
            self.writing.extend(data);
            if last {
                self.unanswered.push_back(std::mem::take(&mut self.writing));
            }
        }
        // Memory changes as late as AXI allows, so that an early head would show.
        if pins.dma_response_valid && outputs.dma_response_ready {
            let (address, len) = self.addresses.pop_front().expect("an address");
            let bytes = self.unanswered.pop_front().expect("data");
            assert_eq!(bytes.len(), len, "a burst is not as long as announced");
            if pins.dma_response == 0 {
                self.written.push(Burst { address, bytes });
            }
            pins.dma_response_valid = false;
            self.inside -= 1;
        }
    }
}

fn passing(outputs: &EngineOutputs) -> Option<Beat> {
    outputs.pass_valid.then_some(outputs.pass)
}

fn addressing(outputs: &EngineOutputs) -> Option<(u64, u8)> {
    (outputs.burst_valid).then_some((outputs.burst_at, outputs.burst_len))
}

fn writing(outputs: &EngineOutputs) -> Option<([u8; 16], bool)> {
    (outputs.dma_valid).then_some((outputs.dma_data, outputs.dma_last))
}

struct Waiting {
    pass: Option<Beat>,
    burst: Option<(u64, u8)>,
    data: Option<([u8; 16], bool)>,
}

impl Waiting {
    /// AXI forbids withdrawing or changing an offer.
    fn assert_kept(&self, now: &EngineOutputs) {
        assert!(self.pass.is_none() || self.pass == passing(now));
        assert!(self.burst.is_none() || self.burst == addressing(now));
        assert!(self.data.is_none() || self.data == writing(now));
    }
}
