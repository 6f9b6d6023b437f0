// AES-128 for one block at a time, a round per cycle. It keeps no key once it is done.
module rq_aes_block (
    input  logic         clk,
    input  logic         rst,
    input  logic         start,
    input  logic [127:0] key,
    input  logic [127:0] block,
    output logic         done,   // for one cycle; `result` stays until the next start
    output logic [127:0] result
);

  logic running, last;
  logic [7:0] rcon;
  logic [127:0] round_key, next_state, next_key;

  assign last = rcon == 8'h36;

  rq_aes_round round (.state(result), .key(round_key), .rcon, .last, .next_state, .next_key);

  always_ff @(posedge clk) begin
    done <= running && last;
    if (start) begin
      running <= 1'b1;
      rcon <= 8'h01;
      result <= block ^ key;
      round_key <= key;
    end else if (running) begin
      running <= !last;
      rcon <= rq_pkg::xtime(rcon);
      result <= next_state;
      round_key <= last ? '0 : next_key;
    end
    if (rst) begin
      running <= 1'b0;
      done <= 1'b0;
      round_key <= '0;
    end
  end

endmodule
