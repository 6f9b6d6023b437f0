//! The engine as a PCI card, through the protocol of QEMU's `x-pci-proxy-dev`.

use std::fs::File;
use std::io::{IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use revquic_fpga::map::*;
use revquic_fpga_sim::board::Board;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

// QEMU's commands.
const MEMORY_MAP: u64 = 0;
const REPLY: u64 = 1;
const CONFIG_WRITE: u64 = 2;
const CONFIG_READ: u64 = 3;
const BAR_WRITE: u64 = 4;
const BAR_READ: u64 = 5;
const INTERRUPTS: u64 = 6;
const RESET: u64 = 7;
const MAX_REGIONS: usize = 8;

// The configuration space.
const COMMAND: usize = 0x04;
const BUS_MASTER: u8 = 1 << 2;
const BAR: usize = 0x10;

/// A part of the guest's memory.
struct Region {
    addresses: std::ops::Range<u64>,
    file: File,
    offset: u64,
}

pub struct Card {
    pub board: Board,
    /// The arguments of every `INSTALL` and `UPDATE` so far, as seen on the bus.
    pub key_commands: Vec<[u8; ARGS_BYTES]>,
    /// The status reads as busy, as when a command waits for a bus that does not answer.
    pub is_hung: bool,
    args: [u8; ARGS_BYTES],
    config: [u8; 256],
    memory: Vec<Region>,
}

pub fn number(bytes: &[u8], at: usize, len: usize) -> u64 {
    (bytes[at..at + len].iter().rev()).fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

impl Card {
    pub fn new() -> Self {
        let mut config = [0; 256];
        // The IDs that the driver binds to, and the class of accelerators.
        config[..4].copy_from_slice(&[0xee, 0x10, 0x55, 0x51]);
        config[0x0b] = 0x12;
        Self {
            board: Board::new(0),
            key_commands: Vec::new(),
            is_hung: false,
            args: [0; ARGS_BYTES],
            config,
            memory: Vec::new(),
        }
    }

    /// Serves one message, or returns `None` once QEMU has gone.
    pub fn serve(&mut self, mut qemu: &UnixStream) -> Option<()> {
        let (mut header, mut space) = ([0; 16], [MaybeUninit::uninit(); 256]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::WAITALL | RecvFlags::CMSG_CLOEXEC;
        let received = recvmsg(
            qemu,
            &mut [IoSliceMut::new(&mut header)],
            &mut control,
            flags,
        );
        received.ok().filter(|received| received.bytes == 16)?;
        let mut body = vec![0; number(&header, 8, 8) as usize];
        qemu.read_exact(&mut body).ok()?;
        let field = |at, len| number(&body, at, len);

        let mut reply = 0;
        match number(&header, 0, 4) {
            MEMORY_MAP => {
                let Some(RecvAncillaryMessage::ScmRights(files)) = control.drain().next() else {
                    return Some(());
                };
                let region = |(index, file)| {
                    let [start, len, offset] =
                        [0, 1, 2].map(|array| field(8 * (MAX_REGIONS * array + index), 8));
                    Region {
                        addresses: start..start + len,
                        file: File::from(file),
                        offset,
                    }
                };
                self.memory = files.enumerate().map(region).collect();
                return Some(());
            }
            INTERRUPTS => return Some(()),
            CONFIG_WRITE => {
                self.configure(field(0, 4) as usize, &body[4..][..field(8, 4) as usize])
            }
            CONFIG_READ if field(0, 4) < 256 => {
                reply = number(&self.config, field(0, 4) as usize, field(8, 4) as usize)
            }
            CONFIG_READ => {}
            command @ (BAR_WRITE | BAR_READ) => {
                assert_eq!(field(16, 4), 4, "registers are accessed as words");
                let at = field(0, 8) as usize % WINDOW_BYTES;
                match command {
                    BAR_WRITE => self.write(at, field(8, 4) as u32),
                    _ if self.is_hung && at == REG_STATUS => reply = STATUS_BUSY as u64,
                    _ => reply = self.board.read(at).into(),
                }
            }
            RESET => self.board.reset(),
            unknown => panic!("this QEMU speaks another protocol than 7.2: command {unknown}"),
        }
        qemu.write_all([REPLY, 8, reply].map(u64::to_le_bytes).as_flattened())
            .ok()
    }

    fn configure(&mut self, start: usize, bytes: &[u8]) {
        for (at, &byte) in (start..).zip(bytes) {
            if at == COMMAND {
                self.config[at] = byte;
            } else if (BAR..BAR + 4).contains(&at) {
                self.config[at] = byte & (!(WINDOW_BYTES - 1)).to_le_bytes()[at - BAR];
            }
        }
    }

    fn write(&mut self, at: usize, value: u32) {
        self.board.write(at, value);
        if (REG_ARGS..REG_ARGS + ARGS_BYTES).contains(&at) {
            self.args[at - REG_ARGS..][..4].copy_from_slice(&value.to_le_bytes());
        } else if at == REG_COMMAND {
            let args = std::mem::replace(&mut self.args, [0; ARGS_BYTES]);
            if [CMD_INSTALL, CMD_UPDATE].contains(&(value as usize)) {
                self.key_commands.push(args);
            }
            // The model's clock stands still between accesses, while the driver's timeout runs.
            self.board.wait_for_command();
        }
    }

    /// Runs a frame through the engine. Returns it if it passes through.
    pub fn receive(&mut self, frame: Vec<u8>) -> Option<Vec<u8>> {
        self.board.send(frame);
        self.board.drain();
        if let Some(burst) = self.board.written.pop() {
            assert_ne!(self.config[COMMAND] & BUS_MASTER, 0, "DMA is not allowed");
            let region =
                (self.memory.iter()).find(|region| region.addresses.contains(&burst.address));
            let region = region.expect("an address in the guest's memory");
            let at = region.offset + burst.address - region.addresses.start;
            region.file.write_all_at(&burst.bytes, at).unwrap();
        }
        self.board.passed.pop().map(|frame| frame.bytes)
    }

    /// How many of the keys that the driver ever wrote stand anywhere in the engine.
    pub fn keys_held(&self) -> usize {
        let keys = (self.key_commands.iter())
            .flat_map(|args| [ARG_HEADER_KEY, ARG_KEY, ARG_NEXT_KEY].map(|at| &args[at..at + 16]));
        let keys: std::collections::HashSet<_> = keys.filter(|key| **key != [0; 16]).collect();
        keys.into_iter().filter(|key| self.board.holds(key)).count()
    }
}
