// The AXI4-Lite slave, with the counters. An access that is not a whole, aligned word gets SLVERR.
// Whatever the map does not list as readable reads as zero.
module rq_registers (
    input  logic                             clk,
    input  logic                             rst,
    input  logic                             awvalid,
    output logic                             awready,
    input  logic [11:0]                      awaddr,
    input  logic                             wvalid,
    output logic                             wready,
    input  logic [31:0]                      wdata,
    input  logic [3:0]                       wstrb,
    output logic                             bvalid,
    input  logic                             bready,
    output logic [1:0]                       bresp,
    input  logic                             arvalid,
    output logic                             arready,
    input  logic [11:0]                      araddr,
    output logic                             rvalid,
    input  logic                             rready,
    output logic [31:0]                      rdata,
    output logic [1:0]                       rresp,
    // Writes
    output logic                             write,
    output logic [11:0]                      write_at,
    output logic [rq_pkg::MAX_ID:0]          lengths,
    output logic [2**rq_pkg::QUEUE_BITS-1:0] arm,
    output logic [2**rq_pkg::QUEUE_BITS-1:0] disarm,
    output logic                             set_tail,
    // Reads
    input  logic [31:0]                      status,
    input  logic [2**rq_pkg::QUEUE_BITS-1:0] pending,
    input  logic [15:0]                      head,         // of the queue that `araddr` names
    input  logic                             head_failed,
    input  logic [rq_map::COUNTER_COUNT-1:0] count
);

  localparam int QUEUES = 2 ** rq_pkg::QUEUE_BITS;
  localparam logic [1:0] OKAY = 2'b00, SLVERR = 2'b10;

  logic [64*rq_map::COUNTER_COUNT-1:0] counters;
  logic [31:0] value;
  logic whole;

  // Ready is a register, since AXI allows no combinational path from an input to an output.
  assign wready = awready;
  assign arready = !rvalid;
  assign whole = &wstrb && awaddr[1:0] == 0;
  assign write = awready && whole;
  assign write_at = awaddr;
  assign arm = write && awaddr == 12'(rq_map::REG_IRQ_ARM) ? wdata[QUEUES-1:0] : '0;
  assign disarm = write && awaddr == 12'(rq_map::REG_IRQ_DISARM) ? wdata[QUEUES-1:0] : '0;
  assign set_tail = write && (awaddr & ~12'(4 * QUEUES - 1)) == 12'(rq_map::REG_TAILS);

  always_comb begin
    case (araddr)
      12'(rq_map::REG_MAGIC): value = rq_map::DEVICE_MAGIC;
      12'(rq_map::REG_VERSION): value = rq_map::DEVICE_VERSION;
      12'(rq_map::REG_SLOTS): value = 2 ** rq_pkg::SLOT_BITS;
      12'(rq_map::REG_IDS): value = 2 ** rq_pkg::ID_BITS;
      12'(rq_map::REG_QUEUES): value = QUEUES;
      12'(rq_map::REG_STATUS): value = status;
      12'(rq_map::REG_ID_LENGTHS): value = 32'(lengths);
      12'(rq_map::REG_IRQ_PENDING): value = 32'(pending);
      default: value = '0;
    endcase
    for (int i = 0; i < 2 * rq_map::COUNTER_COUNT; i++) begin
      if (araddr == 12'(rq_map::REG_COUNTERS + 4 * i)) value = counters[32*i+:32];
    end
    if ((araddr & ~12'(4 * QUEUES - 4)) == 12'(rq_map::REG_HEADS)) begin
      value = {16'd0, head} | (head_failed ? rq_map::HEAD_FAILED : 0);
    end
  end

  always_ff @(posedge clk) begin
    awready <= awvalid && wvalid && !awready && !bvalid;
    bvalid  <= awready || (bvalid && !bready);
    if (awready) bresp <= whole ? OKAY : SLVERR;
    if (write && awaddr == 12'(rq_map::REG_ID_LENGTHS)) lengths <= wdata[rq_pkg::MAX_ID:0];
    rvalid <= rvalid ? !rready : arvalid;
    if (arvalid && arready) begin
      rdata <= value;
      rresp <= araddr[1:0] == 0 ? OKAY : SLVERR;
    end
    if (rst) {awready, bvalid, rvalid, lengths} <= '0;
  end

  for (genvar i = 0; i < rq_map::COUNTER_COUNT; i++) begin : g_counter
    always_ff @(posedge clk) begin
      if (rst) counters[64*i+:64] <= '0;
      else if (count[i]) counters[64*i+:64] <= counters[64*i+:64] + 64'd1;
    end
  end

  logic unused;
  assign unused = ^wdata[31:rq_pkg::MAX_ID+1];

endmodule
