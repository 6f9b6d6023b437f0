// Generated from fpga/registers.toml by `make fpga-registers`. Do not edit.
package rq_map;

  // Registers
  localparam int REG_MAGIC = 'h0;
  localparam int REG_VERSION = 'h4;
  localparam int REG_SLOTS = 'h8;
  localparam int REG_IDS = 'hc;
  localparam int REG_QUEUES = 'h10;
  localparam int REG_COMMAND = 'h20;
  localparam int REG_STATUS = 'h24;
  localparam int REG_ID_LENGTHS = 'h28;
  localparam int REG_IRQ_PENDING = 'h30;
  localparam int REG_IRQ_ARM = 'h34;
  localparam int REG_IRQ_DISARM = 'h38;
  localparam int REG_COUNTERS = 'h80;
  localparam int REG_ARGS = 'h100;
  localparam int REG_HEADS = 'h200;
  localparam int REG_TAILS = 'h280;

  // Commands
  localparam int CMD_RESET = 'h1;
  localparam int CMD_INSTALL = 'h2;
  localparam int CMD_UPDATE = 'h3;
  localparam int CMD_RAISE = 'h4;
  localparam int CMD_WIPE = 'h5;
  localparam int CMD_ADD_ID = 'h6;
  localparam int CMD_REMOVE_ID = 'h7;
  localparam int CMD_OPEN_QUEUE = 'h8;
  localparam int CMD_CLOSE_QUEUE = 'h9;

  // States of a command
  localparam int STATUS_DONE = 'h0;
  localparam int STATUS_BUSY = 'h1;
  localparam int STATUS_EXISTS = 'h2;
  localparam int STATUS_FULL = 'h3;
  localparam int STATUS_INVALID = 'h4;

  // Arguments
  localparam int ARG_SLOT = 'h0;
  localparam int ARG_QUEUE = 'h4;
  localparam int ARG_REVERSO = 'h8;
  localparam int ARG_COOKIE = 'hc;
  localparam int ARG_NUMBER = 'h10;
  localparam int ARG_GENERATION = 'h18;
  localparam int ARG_ENTRY = 'h1c;
  localparam int ARG_HEADER_KEY = 'h20;
  localparam int ARG_KEY = 'h30;
  localparam int ARG_IV = 'h40;
  localparam int ARG_ID_LEN = 'h4c;
  localparam int ARG_NEXT_KEY = 'h50;
  localparam int ARG_NEXT_IV = 'h60;
  localparam int ARG_PORT = 'h6c;
  localparam int ARG_ADDRESS = 'h70;
  localparam int ARG_ID = 'h80;
  localparam int ARG_RING_ORDER = 'h94;
  localparam int ARG_RING_BASE = 'h98;

  // Counters
  localparam int COUNT_FRAMES = 'h0;
  localparam int COUNT_OPENED = 'h1;
  localparam int COUNT_OTHER = 'h2;
  localparam int COUNT_UNKNOWN = 'h3;
  localparam int COUNT_FAILED = 'h4;
  localparam int COUNT_NO_ROOM = 'h5;
  localparam int COUNT_BUS_ERRORS = 'h6;

  // Descriptor
  localparam int DESC_NUMBER = 'h0;
  localparam int DESC_COOKIE = 'h8;
  localparam int DESC_GENERATION = 'hc;
  localparam int DESC_SLOT = 'h10;
  localparam int DESC_PAYLOAD_LEN = 'h12;
  localparam int DESC_HEADER_LEN = 'h14;
  localparam int DESC_ECN = 'h15;
  localparam int DESC_REMOTE_PORT = 'h18;
  localparam int DESC_LOCAL_PORT = 'h1a;
  localparam int DESC_REMOTE_ADDRESS = 'h20;
  localparam int DESC_LOCAL_ADDRESS = 'h30;

  // Constants
  localparam int DEVICE_MAGIC = 'h43495551;
  localparam int DEVICE_VERSION = 'h1;
  localparam int WINDOW_BYTES = 'h1000;
  localparam int ARGS_BYTES = 'ha0;
  localparam int COUNTER_COUNT = 'h7;
  localparam int HEAD_FAILED = 'h10000;
  localparam int ENTRY_BYTES = 'h800;
  localparam int DESCRIPTOR_BYTES = 'h40;
  localparam int MAX_PACKET = 'h7a0;

endpackage
