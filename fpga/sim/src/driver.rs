//! The engine's commands, and a driver in this process for the real backend to run on.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use revquic_fpga::Offload;
use revquic_fpga::device::{Control, PacketKeys, Ring, Route, Slot, address_bytes};
use revquic_fpga::map::*;

use crate::board::{Board, Burst};

/// Where the ring of a queue lies: high, and not aligned to its own size.
pub fn ring_base(queue: u32) -> u64 {
    0x8765_4321_ffff_f800 + (u64::from(queue) << 28)
}

impl Burst {
    /// As a ring entry whose rest was never written.
    pub fn entry(&self) -> [u8; ENTRY_BYTES] {
        let mut entry = [0xee; ENTRY_BYTES];
        entry[..self.bytes.len()].copy_from_slice(&self.bytes);
        entry
    }
}

impl Board {
    /// Runs a command. Returns the entry field of `STATUS`, or the state if that is not `DONE`.
    pub fn command(&mut self, code: usize, args: &[(usize, &[u8])]) -> Result<u32, usize> {
        for (at, bytes) in args {
            for (index, chunk) in bytes.chunks(4).enumerate() {
                let word = (chunk.iter().rev()).fold(0, |word, &byte| word << 8 | u32::from(byte));
                self.write(REG_ARGS + at + 4 * index, word);
            }
        }
        self.write(REG_COMMAND, code as u32);
        let status = self.wait_for_command();
        match status as usize & 7 {
            STATUS_DONE => Ok(status >> 16),
            state => Err(state),
        }
    }

    /// Runs a command that has one argument, and must succeed.
    pub fn command_on(&mut self, code: usize, arg: usize, value: u32) {
        self.command(code, &[(arg, &value.to_le_bytes())]).unwrap();
    }

    /// Starts a ring at [`ring_base`].
    pub fn open_queue(&mut self, queue: u32, order: u32) {
        let args: [(_, &[u8]); 2] = [
            (ARG_RING_BASE, &ring_base(queue).to_le_bytes()),
            (ARG_RING_ORDER, &order.to_le_bytes()),
        ];
        self.command_with(CMD_OPEN_QUEUE, (ARG_QUEUE, queue), &args);
    }

    /// Fills a slot.
    pub fn install(&mut self, slot: u32, queue: u32, contents: &Slot<'_>) {
        let args: [(_, &[u8]); 5] = [
            (ARG_QUEUE, &queue.to_le_bytes()),
            (ARG_REVERSO, &[contents.reverso.into()]),
            (ARG_COOKIE, &contents.cookie.to_le_bytes()),
            (ARG_NUMBER, &contents.expected_number.to_le_bytes()),
            (ARG_HEADER_KEY, contents.header_key),
        ];
        self.command_with_keys(CMD_INSTALL, slot, contents.keys, &args);
    }

    /// Replaces a slot's packet keys.
    pub fn update(&mut self, slot: u32, keys: &PacketKeys) {
        self.command_with_keys(CMD_UPDATE, slot, keys, &[]);
    }

    /// Raises a slot's expected packet number.
    pub fn raise(&mut self, slot: u32, number: u64) {
        let args: [(_, &[u8]); 1] = [(ARG_NUMBER, &number.to_le_bytes())];
        self.command_with(CMD_RAISE, (ARG_SLOT, slot), &args);
    }

    /// Adds an ID, and has the engine look for its length.
    pub fn add_route(&mut self, slot: u32, route: &Route) -> Result<u32, usize> {
        let id = match route.remote {
            Some(remote) => [&address_bytes(remote)[..], &remote.port().to_le_bytes()].concat(),
            None => route.id.clone(),
        };
        let lengths = self.read(REG_ID_LENGTHS);
        self.write(REG_ID_LENGTHS, lengths | 1 << route.id.len());
        let args: [(_, &[u8]); 5] = [
            (ARG_SLOT, &slot.to_le_bytes()),
            (ARG_ID_LEN, &[route.id.len() as u8]),
            (ARG_ID, &id),
            (ARG_ADDRESS, &address_bytes(route.local)),
            (ARG_PORT, &route.local.port().to_le_bytes()),
        ];
        self.command(CMD_ADD_ID, &args)
    }

    fn command_with_keys(
        &mut self,
        code: usize,
        slot: u32,
        keys: &PacketKeys,
        more: &[(usize, &[u8])],
    ) {
        let args: [(_, &[u8]); 5] = [
            (ARG_GENERATION, &keys.generation.to_le_bytes()),
            (ARG_KEY, &keys.keys[0]),
            (ARG_IV, &keys.ivs[0]),
            (ARG_NEXT_KEY, &keys.keys[1]),
            (ARG_NEXT_IV, &keys.ivs[1]),
        ];
        self.command_with(code, (ARG_SLOT, slot), &[&args, more].concat());
    }

    fn command_with(&mut self, code: usize, (arg, value): (usize, u32), more: &[(usize, &[u8])]) {
        self.write(REG_ARGS + arg, value);
        self.command(code, more).unwrap();
    }
}

/// Stands in for the kernel's driver, with queue 0. Clones share the engine.
#[derive(Clone)]
pub struct Driver(Arc<Mutex<Tables>>);

/// The engine and what the driver knows of it.
pub struct Tables {
    /// The engine.
    pub board: Board,
    /// How many slots are handed out before the table counts as full.
    pub slot_limit: u32,
    /// Makes every call fail, as after the device's removal.
    pub is_gone: bool,
    /// The entries of the IDs of each slot that is in use.
    pub slots: BTreeMap<u32, Vec<u32>>,
    /// Every key that was ever given to the engine.
    pub keys: Vec<[u8; 16]>,
}

impl Driver {
    /// A new engine with a ring of `2^order` entries, and the backend on it.
    pub fn start(order: u32) -> (Self, Offload<DriverRing>) {
        let mut board = Board::new(0);
        board.open_queue(0, order);
        let driver = Self(Arc::new(Mutex::new(Tables {
            slot_limit: board.read(REG_SLOTS),
            board,
            is_gone: false,
            slots: BTreeMap::new(),
            keys: Vec::new(),
        })));
        let ring = DriverRing {
            driver: driver.clone(),
            memory: vec![[0; ENTRY_BYTES]; 1 << order].into(),
            tail: 0,
            head: 0,
        };
        (driver.clone(), Offload::with_driver(driver, ring))
    }

    /// The engine and the tables.
    pub fn lock(&self) -> MutexGuard<'_, Tables> {
        self.0.lock().unwrap_or_else(|error| error.into_inner())
    }

    fn present(&self) -> io::Result<MutexGuard<'_, Tables>> {
        let tables = Some(self.lock()).filter(|tables| !tables.is_gone);
        tables.ok_or_else(|| io::Error::other("the device is gone"))
    }
}

impl Control for Driver {
    fn install(&self, contents: &Slot<'_>) -> io::Result<u32> {
        let mut tables = self.present()?;
        let free = (0..tables.slot_limit).find(|slot| !tables.slots.contains_key(slot));
        let slot = free.ok_or(io::ErrorKind::StorageFull)?;
        tables.slots.insert(slot, Vec::new());
        tables.keys.push(*contents.header_key);
        tables.keys.extend(contents.keys.keys);
        tables.board.install(slot, 0, contents);
        Ok(slot)
    }

    fn update(&self, slot: u32, keys: &PacketKeys) -> io::Result<()> {
        let mut tables = self.present()?;
        assert!(tables.slots.contains_key(&slot));
        tables.keys.extend(keys.keys);
        tables.board.update(slot, keys);
        Ok(())
    }

    fn raise(&self, slot: u32, expected_number: u64) -> io::Result<()> {
        self.present()?.board.raise(slot, expected_number);
        Ok(())
    }

    fn remove(&self, slot: u32) -> io::Result<()> {
        let mut tables = self.present()?;
        tables.board.command_on(CMD_WIPE, ARG_SLOT, slot);
        for entry in tables.slots.remove(&slot).expect("a slot in use") {
            tables.board.command_on(CMD_REMOVE_ID, ARG_ENTRY, entry);
        }
        Ok(())
    }

    fn add_route(&self, slot: u32, route: &Route) -> io::Result<u32> {
        let mut tables = self.present()?;
        let entry =
            (tables.board.add_route(slot, route)).map_err(|_| io::ErrorKind::StorageFull)?;
        (tables.slots.get_mut(&slot).expect("a slot in use")).push(entry);
        Ok(entry)
    }

    fn remove_route(&self, route: u32) -> io::Result<()> {
        let mut tables = self.present()?;
        tables.board.command_on(CMD_REMOVE_ID, ARG_ENTRY, route);
        for entries in tables.slots.values_mut() {
            entries.retain(|entry| *entry != route);
        }
        Ok(())
    }
}

/// The memory of queue 0.
pub struct DriverRing {
    driver: Driver,
    memory: Box<[[u8; ENTRY_BYTES]]>,
    tail: u16,
    head: u16,
}

impl Ring for DriverRing {
    fn advance(&mut self) -> io::Result<usize> {
        let board = &mut self.driver.present()?.board;
        self.tail = self.head;
        board.write(REG_TAILS, self.tail.into());
        let word = board.read(REG_HEADS);
        for burst in board.written.drain(..) {
            self.memory[(burst.address - ring_base(0)) as usize / ENTRY_BYTES] = burst.entry();
        }
        self.head = word as u16;
        match self.head.wrapping_sub(self.tail) {
            0 if word as usize & HEAD_FAILED != 0 => Err(io::Error::other("the ring has failed")),
            waiting => Ok(waiting.into()),
        }
    }

    fn entry(&self, index: usize) -> &[u8; ENTRY_BYTES] {
        assert!(index < self.head.wrapping_sub(self.tail).into());
        &self.memory[(usize::from(self.tail) + index) % self.memory.len()]
    }
}
