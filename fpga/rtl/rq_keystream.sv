// All the AES blocks that a GCM message needs, one per cycle and without a gap: the hash key, the
// tag mask, and then the key stream.
//
// Each block takes its round key with it through the ten rounds, so the next message follows at
// once under another key. Idle cycles feed zeros, which flushes the keys out.
module rq_keystream (
    input  logic         clk,
    input  logic         rst,
    input  logic         start,   // only when `ready`
    output logic         ready,
    input  logic [127:0] key,
    input  logic [95:0]  nonce,
    input  logic [6:0]   blocks,  // of text
    output logic         out_valid,
    input  logic         out_take,
    output logic [127:0] out
);

  localparam logic [79:0] RCON = 80'h361b8040201008040201;

  logic running, advance;
  logic [7:0] counter, last_counter;
  logic [95:0] held_nonce;
  logic [127:0] held_key, block;
  logic [10:0] valid;

  assign ready = !running;
  assign out_valid = valid[10];
  assign advance = !out_valid || out_take;
  assign block = counter == 0 ? '0 : {counter, 24'd0, held_nonce};

  always_ff @(posedge clk) begin
    if (advance) valid <= {valid[9:0], running};
    if (start) begin
      running <= 1'b1;
      counter <= '0;
      last_counter <= {1'b0, blocks} + 8'd1;
      held_key <= key;
      held_nonce <= nonce;
    end else if (running && advance) begin
      counter <= counter + 8'd1;
    end
    if (rst || (running && advance && counter == last_counter)) begin
      running <= 1'b0;
      held_key <= '0;
      held_nonce <= '0;
    end
    if (rst) valid <= '0;
  end

  for (genvar i = 0; i < 10; i++) begin : g_round
    logic [127:0] state, round_key, next_state, next_key;
    if (i == 0) begin : g_first
      always_ff @(posedge clk) begin
        if (advance) begin
          state <= block ^ held_key;
          round_key <= held_key;
        end
      end
    end else begin : g_later
      always_ff @(posedge clk) begin
        if (advance) begin
          state <= g_round[i-1].next_state;
          round_key <= g_round[i-1].next_key;
        end
      end
    end
    rq_aes_round round (.state, .key(round_key), .rcon(RCON[8*i+:8]), .last(i == 9), .next_state, .next_key);
  end

  logic [127:0] unused_key;
  assign unused_key = g_round[9].next_key;

  always_ff @(posedge clk) if (advance) out <= g_round[9].next_state;

endmodule
