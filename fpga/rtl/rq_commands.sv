// Collects a command's arguments, and runs it once no packet is past the parser.
//
// That makes each command atomic: a packet sees the tables as they were before it or after it, and
// when a removal is done, nothing is left in flight that used what was removed.
module rq_commands (
    input  logic                          clk,
    input  logic                          rst,
    input  logic                          write,
    input  logic [11:0]                   write_at,
    input  logic [31:0]                   write_data,
    output logic [31:0]                   status,
    output logic                          hold,
    input  logic                          drained,
    // The key memory
    output logic                          write_keys,
    output logic                          write_rest,
    output logic                          raise,
    output logic [rq_pkg::SLOT_BITS-1:0]  slot,
    output logic                          live,
    output logic                          reverso,
    output logic [31:0]                   cookie,
    output logic [127:0]                  header_key,
    output logic [31:0]                   generation,
    output logic [447:0]                  keys,
    output logic [63:0]                   number,
    // The ID table
    output logic                          add,
    output rq_pkg::route_t                route,
    input  logic                          add_done,
    input  logic                          exists,
    input  logic                          has_vacancy,
    input  logic [rq_pkg::ID_BITS-1:0]    vacancy,
    output logic                          remove,
    output logic [rq_pkg::ID_BITS-1:0]    entry,
    // The rings
    output logic                          open,
    output logic                          close,
    output logic [rq_pkg::QUEUE_BITS-1:0] queue,
    output logic [63:11]                  ring_base,
    output logic [3:0]                    ring_order
);

  localparam logic [2:0] IDLE = 3'd0, CHECK = 3'd1, DRAIN = 3'd2, RUN = 3'd3, ADDING = 3'd4, SWEEP = 3'd5;
  localparam logic [2:0] FINISH = 3'd6;

  logic [2:0] state, result;
  logic [3:0] code;
  logic [8*rq_map::ARGS_BYTES-1:0] args;
  logic [rq_pkg::ID_BITS-1:0] added, swept;
  logic [rq_pkg::SLOT_BITS-1:0] named_slot;
  logic in_range, running, sweeping, clears;

  assign running = state == RUN;
  assign sweeping = state == SWEEP;
  assign hold = state != IDLE;
  assign status = {16'(added), 13'd0, hold ? 3'(rq_map::STATUS_BUSY) : result};

  // Wiping writes the arguments like an install, so they are cleared first.
  assign clears = rst || state == FINISH
      || (state == DRAIN && (code == 4'(rq_map::CMD_WIPE) || code == 4'(rq_map::CMD_RESET)));

  for (genvar i = 0; i < rq_map::ARGS_BYTES / 4; i++) begin : g_arg
    always_ff @(posedge clk) begin
      if (clears) args[32*i+:32] <= '0;
      else if (write && !hold && write_at == 12'(rq_map::REG_ARGS + 4 * i)) args[32*i+:32] <= write_data;
    end
  end

  assign in_range = code >= 4'(rq_map::CMD_RESET) && code <= 4'(rq_map::CMD_CLOSE_QUEUE)
      && args[8*rq_map::ARG_SLOT+:32] >> rq_pkg::SLOT_BITS == 0
      && args[8*rq_map::ARG_QUEUE+:32] >> rq_pkg::QUEUE_BITS == 0
      && args[8*rq_map::ARG_ENTRY+:32] >> rq_pkg::ID_BITS == 0
      && args[8*rq_map::ARG_REVERSO+:32] >> 1 == 0
      && args[8*rq_map::ARG_PORT+:32] >> 16 == 0
      && args[8*rq_map::ARG_RING_ORDER+:32] >> 4 == 0
      && args[8*rq_map::ARG_ID_LEN+:32] <= rq_pkg::MAX_ID
      && args[8*rq_map::ARG_RING_BASE+:$clog2(rq_map::ENTRY_BYTES)] == 0
      && number <= 64'd1 << 62;

  always_ff @(posedge clk) begin
    case (state)
      IDLE:
      if (write && write_at == 12'(rq_map::REG_COMMAND)) begin
        code  <= write_data[31:4] == 0 ? write_data[3:0] : '0;
        state <= CHECK;
      end
      CHECK: begin
        named_slot <= args[8*rq_map::ARG_SLOT+:rq_pkg::SLOT_BITS];
        result <= in_range ? 3'(rq_map::STATUS_DONE) : 3'(rq_map::STATUS_INVALID);
        state <= in_range ? DRAIN : FINISH;
      end
      DRAIN: if (drained) state <= code == 4'(rq_map::CMD_RESET) ? SWEEP : RUN;
      RUN: state <= add ? ADDING : FINISH;
      ADDING:
      if (add_done) begin
        if (exists) result <= 3'(rq_map::STATUS_EXISTS);
        else if (!has_vacancy) result <= 3'(rq_map::STATUS_FULL);
        else added <= vacancy;
        state <= FINISH;
      end
      SWEEP: begin
        swept <= swept + 1'b1;
        if (&swept) state <= FINISH;
      end
      default: state <= IDLE;
    endcase
    // Block RAM keeps its contents through a reset, so a reset is followed by a sweep.
    if (rst) begin
      state <= SWEEP;
      code <= 4'(rq_map::CMD_RESET);
      result <= 3'(rq_map::STATUS_DONE);
      added <= '0;
      swept <= '0;
    end
  end

  assign live = code == 4'(rq_map::CMD_INSTALL);
  assign write_rest = sweeping || (running && (live || code == 4'(rq_map::CMD_WIPE)));
  assign write_keys = write_rest || (running && code == 4'(rq_map::CMD_UPDATE));
  assign raise = running && code == 4'(rq_map::CMD_RAISE);
  assign add = running && code == 4'(rq_map::CMD_ADD_ID);
  assign remove = sweeping || (running && code == 4'(rq_map::CMD_REMOVE_ID));
  assign open = running && code == 4'(rq_map::CMD_OPEN_QUEUE);
  assign close = sweeping || (running && code == 4'(rq_map::CMD_CLOSE_QUEUE));

  assign slot = sweeping ? swept[rq_pkg::SLOT_BITS-1:0] : named_slot;
  assign entry = sweeping ? swept : args[8*rq_map::ARG_ENTRY+:rq_pkg::ID_BITS];
  assign queue = sweeping ? swept[rq_pkg::QUEUE_BITS-1:0] : args[8*rq_map::ARG_QUEUE+:rq_pkg::QUEUE_BITS];
  assign reverso = args[8*rq_map::ARG_REVERSO];
  assign cookie = args[8*rq_map::ARG_COOKIE+:32];
  assign header_key = args[8*rq_map::ARG_HEADER_KEY+:128];
  assign generation = args[8*rq_map::ARG_GENERATION+:32];
  assign keys = {
    args[8*rq_map::ARG_NEXT_IV+:96], args[8*rq_map::ARG_NEXT_KEY+:128],
    args[8*rq_map::ARG_IV+:96], args[8*rq_map::ARG_KEY+:128]
  };
  assign number = args[8*rq_map::ARG_NUMBER+:64];
  assign route.address = args[8*rq_map::ARG_ADDRESS+:128];
  assign route.port = args[8*rq_map::ARG_PORT+:16];
  assign route.len = args[8*rq_map::ARG_ID_LEN+:5];
  assign route.id = args[8*rq_map::ARG_ID+:160];
  assign ring_base = args[8*rq_map::ARG_RING_BASE+11+:53];
  assign ring_order = args[8*rq_map::ARG_RING_ORDER+:4];

endmodule
