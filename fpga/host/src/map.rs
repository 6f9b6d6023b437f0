//! The register map and the ring format.
//!
//! Generated from fpga/registers.toml by `make fpga-registers`. Do not edit.
#![allow(missing_docs)]

// Registers
pub const REG_MAGIC: usize = 0;
pub const REG_VERSION: usize = 4;
pub const REG_SLOTS: usize = 8;
pub const REG_IDS: usize = 0xc;
pub const REG_QUEUES: usize = 0x10;
pub const REG_COMMAND: usize = 0x20;
pub const REG_STATUS: usize = 0x24;
pub const REG_ID_LENGTHS: usize = 0x28;
pub const REG_IRQ_PENDING: usize = 0x30;
pub const REG_IRQ_ARM: usize = 0x34;
pub const REG_IRQ_DISARM: usize = 0x38;
pub const REG_COUNTERS: usize = 0x80;
pub const REG_ARGS: usize = 0x100;
pub const REG_HEADS: usize = 0x200;
pub const REG_TAILS: usize = 0x280;

// Commands
pub const CMD_RESET: usize = 1;
pub const CMD_INSTALL: usize = 2;
pub const CMD_UPDATE: usize = 3;
pub const CMD_RAISE: usize = 4;
pub const CMD_WIPE: usize = 5;
pub const CMD_ADD_ID: usize = 6;
pub const CMD_REMOVE_ID: usize = 7;
pub const CMD_OPEN_QUEUE: usize = 8;
pub const CMD_CLOSE_QUEUE: usize = 9;

// States of a command
pub const STATUS_DONE: usize = 0;
pub const STATUS_BUSY: usize = 1;
pub const STATUS_EXISTS: usize = 2;
pub const STATUS_FULL: usize = 3;
pub const STATUS_INVALID: usize = 4;

// Arguments
pub const ARG_SLOT: usize = 0;
pub const ARG_QUEUE: usize = 4;
pub const ARG_REVERSO: usize = 8;
pub const ARG_COOKIE: usize = 0xc;
pub const ARG_NUMBER: usize = 0x10;
pub const ARG_GENERATION: usize = 0x18;
pub const ARG_ENTRY: usize = 0x1c;
pub const ARG_HEADER_KEY: usize = 0x20;
pub const ARG_KEY: usize = 0x30;
pub const ARG_IV: usize = 0x40;
pub const ARG_ID_LEN: usize = 0x4c;
pub const ARG_NEXT_KEY: usize = 0x50;
pub const ARG_NEXT_IV: usize = 0x60;
pub const ARG_PORT: usize = 0x6c;
pub const ARG_ADDRESS: usize = 0x70;
pub const ARG_ID: usize = 0x80;
pub const ARG_RING_ORDER: usize = 0x94;
pub const ARG_RING_BASE: usize = 0x98;

// Counters
pub const COUNT_FRAMES: usize = 0;
pub const COUNT_OPENED: usize = 1;
pub const COUNT_OTHER: usize = 2;
pub const COUNT_UNKNOWN: usize = 3;
pub const COUNT_FAILED: usize = 4;
pub const COUNT_NO_ROOM: usize = 5;
pub const COUNT_BUS_ERRORS: usize = 6;

// Descriptor
pub const DESC_NUMBER: usize = 0;
pub const DESC_COOKIE: usize = 8;
pub const DESC_GENERATION: usize = 0xc;
pub const DESC_SLOT: usize = 0x10;
pub const DESC_PAYLOAD_LEN: usize = 0x12;
pub const DESC_HEADER_LEN: usize = 0x14;
pub const DESC_ECN: usize = 0x15;
pub const DESC_REMOTE_PORT: usize = 0x18;
pub const DESC_LOCAL_PORT: usize = 0x1a;
pub const DESC_REMOTE_ADDRESS: usize = 0x20;
pub const DESC_LOCAL_ADDRESS: usize = 0x30;

// Constants
pub const DEVICE_MAGIC: usize = 0x43495551;
pub const DEVICE_VERSION: usize = 1;
pub const WINDOW_BYTES: usize = 0x1000;
pub const ARGS_BYTES: usize = 0xa0;
pub const COUNTER_COUNT: usize = 7;
pub const HEAD_FAILED: usize = 0x10000;
pub const ENTRY_BYTES: usize = 0x800;
pub const DESCRIPTOR_BYTES: usize = 0x40;
pub const MAX_PACKET: usize = 0x7a0;
