// The key memory, with the expected packet number of each connection. No register reads it.
module rq_slots (
    input  logic                          clk,
    input  logic                          rst,
    output logic                          idle,
    // Writes. `write_keys` alone is a key update.
    input  logic                          write_keys,
    input  logic                          write_rest,
    input  logic [rq_pkg::SLOT_BITS-1:0]  write_slot,
    input  logic                          new_live,
    input  logic                          new_reverso,
    input  logic [rq_pkg::QUEUE_BITS-1:0] new_queue,
    input  logic [31:0]                   new_cookie,
    input  logic [127:0]                  new_header_key,
    input  logic [31:0]                   new_generation,
    input  logic [447:0]                  new_keys,
    input  logic [63:0]                   new_expected,
    // Raises the expected number. Two must not come in adjacent cycles.
    input  logic                          raise,
    input  logic [rq_pkg::SLOT_BITS-1:0]  raise_slot,
    input  logic [63:0]                   raise_to,
    // Read in every cycle, so the outputs keep no key that has been wiped.
    input  logic [rq_pkg::SLOT_BITS-1:0]  slot,
    output logic                          live,
    output logic                          reverso,
    output logic [rq_pkg::QUEUE_BITS-1:0] queue,
    output logic [31:0]                   cookie,
    output logic [127:0]                  header_key,
    output logic [31:0]                   generation,
    output logic [447:0]                  keys,        // {next IV, next key, IV, key}
    output logic [63:0]                   expected
);

  localparam int SLOT_BITS = rq_pkg::SLOT_BITS;

  rq_ram #(.WIDTH(2 + rq_pkg::QUEUE_BITS + 32 + 128), .ADDRESS_BITS(SLOT_BITS)) connections (
      .clk,
      .write(write_rest), .write_at(write_slot),
      .write_data({new_live, new_reverso, new_queue, new_cookie, new_header_key}),
      .read(1'b1), .read_at(slot), .read_data({live, reverso, queue, cookie, header_key})
  );

  rq_ram #(.WIDTH(32 + 448), .ADDRESS_BITS(SLOT_BITS)) phases (
      .clk,
      .write(write_keys), .write_at(write_slot), .write_data({new_generation, new_keys}),
      .read(1'b1), .read_at(slot), .read_data({generation, keys})
  );

  // The numbers are kept twice, as the header stage and a raise each need a read port.
  logic raising, write;
  logic [SLOT_BITS-1:0] raising_slot, write_at;
  logic [63:0] raising_to, before_raise, write_data;

  assign idle = !raising;
  assign write = write_rest || (raising && raising_to > before_raise);
  assign write_at = raising ? raising_slot : write_slot;
  assign write_data = raising ? raising_to : new_expected;

  rq_ram #(.WIDTH(64), .ADDRESS_BITS(SLOT_BITS)) numbers (
      .clk, .write, .write_at, .write_data, .read(1'b1), .read_at(slot), .read_data(expected)
  );

  rq_ram #(.WIDTH(64), .ADDRESS_BITS(SLOT_BITS)) numbers_copy (
      .clk, .write, .write_at, .write_data, .read(1'b1), .read_at(raise_slot), .read_data(before_raise)
  );

  always_ff @(posedge clk) begin
    raising <= raise && !rst;
    raising_slot <= raise_slot;
    raising_to <= raise_to;
  end

endmodule
