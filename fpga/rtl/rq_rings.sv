// The state of the rings in host memory, one for each queue, and the interrupt.
module rq_rings (
    input  logic                             clk,
    input  logic                             rst,
    // Commands, only while no packet is on its way
    input  logic                             open,
    input  logic                             close,
    input  logic [rq_pkg::QUEUE_BITS-1:0]    command_queue,
    input  logic [63:11]                     base,
    input  logic [3:0]                       order,
    // Registers
    input  logic                             set_tail,
    input  logic [rq_pkg::QUEUE_BITS-1:0]    tail_queue,
    input  logic [15:0]                      tail,
    input  logic [rq_pkg::QUEUE_BITS-1:0]    head_queue,
    output logic [15:0]                      head,
    output logic                             head_failed,
    input  logic [2**rq_pkg::QUEUE_BITS-1:0] arm,
    input  logic [2**rq_pkg::QUEUE_BITS-1:0] disarm,
    output logic [2**rq_pkg::QUEUE_BITS-1:0] pending,
    // The next entry of `queue`, two cycles after it was named
    input  logic [rq_pkg::QUEUE_BITS-1:0]    queue,
    output logic                             has_room,
    output logic [63:11]                     entry,
    input  logic                             claim,
    // The end of a write
    input  logic                             written,
    input  logic                             write_failed,
    input  logic [rq_pkg::QUEUE_BITS-1:0]    written_queue
);

  localparam int QUEUES = 2 ** rq_pkg::QUEUE_BITS;

  logic [63:11] bases[QUEUES];
  logic [3:0] orders[QUEUES];
  logic [15:0] claims[QUEUES];
  logic [16*QUEUES-1:0] heads, tails;
  logic [QUEUES-1:0] is_open, has_failed, armed;
  logic [15:0] next_head, claimed, index, waiting;
  logic [rq_pkg::QUEUE_BITS-1:0] claims_at;

  assign head = heads[{head_queue, 4'd0}+:16];
  assign head_failed = has_failed[head_queue];
  assign next_head = heads[{written_queue, 4'd0}+:16] + 16'd1;
  assign claims_at = open ? command_queue : queue;
  assign claimed = claims[claims_at];

  always_ff @(posedge clk) begin
    if (open) begin
      bases[command_queue]  <= base;
      orders[command_queue] <= order;
    end
    if (open || claim) claims[claims_at] <= open ? '0 : claimed + 16'd1;
    index <= claimed & ~(16'hffff << orders[queue]);
    waiting <= claimed - tails[{queue, 4'd0}+:16];
    entry <= bases[queue] + {37'd0, index};
    has_room <= is_open[queue] && waiting >> orders[queue] == 0;
    armed <= rst ? '0 : (armed | arm) & ~disarm;
  end

  for (genvar q = 0; q < QUEUES; q++) begin : g_queue
    logic restarts;
    assign restarts = (open || close) && command_queue == q;
    assign pending[q] = armed[q] && (heads[16*q+:16] != tails[16*q+:16] || has_failed[q]);

    always_ff @(posedge clk) begin
      if (set_tail && tail_queue == q) tails[16*q+:16] <= tail;
      // After a failed write the head stays where it is, so that entry is never published.
      if (written && written_queue == q) begin
        if (write_failed) {is_open[q], has_failed[q]} <= 2'b01;
        else if (!has_failed[q]) heads[16*q+:16] <= next_head;
      end
      if (rst || restarts) begin
        is_open[q] <= open && !rst;
        has_failed[q] <= 1'b0;
        heads[16*q+:16] <= '0;
        tails[16*q+:16] <= '0;
      end
    end
  end

endmodule
