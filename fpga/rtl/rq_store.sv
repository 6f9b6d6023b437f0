// Holds each frame until its verdict, and then sends it on as it came or discards it.
//
// A second copy of the data lets the opener read 16 bytes from any byte address. It is twice as
// deep as the queue, so a frame that still waits for its verdict cannot have been overwritten.
module rq_store (
    input  logic         clk,
    input  logic         rst,
    input  logic         push,
    output logic         has_room,
    input  logic [127:0] in_data,
    input  logic [15:0]  in_keep,
    input  logic         in_last,
    input  logic         in_user,
    output logic [9:0]   next_beat,     // where the next push goes
    input  logic [13:0]  read_at,
    output logic [127:0] read_data,     // two cycles later
    input  logic         verdict,       // one for each frame, in order
    input  logic         verdict_discard,
    output logic         out_valid,
    input  logic         out_ready,
    output logic [127:0] out_data,
    output logic [15:0]  out_keep,
    output logic         out_last,
    output logic         out_user
);

  logic has_beat, has_verdict, discard, take, unused_room;

  assign out_valid = has_beat && has_verdict && !discard;
  assign take = has_beat && has_verdict && (discard || out_ready);

  rq_fifo #(.WIDTH(146)) beats (
      .clk, .rst, .push, .has_room,
      .in({in_user, in_last, in_keep, in_data}),
      .out_valid(has_beat), .out_ready(take),
      .out({out_user, out_last, out_keep, out_data})
  );

  // Deeper than the most frames that `beats` can hold. So a verdict never waits for the output,
  // and a stalled output cannot hold up the removal of a key.
  rq_fifo #(.WIDTH(1), .ADDRESS_BITS(10)) verdicts (
      .clk, .rst, .push(verdict), .has_room(unused_room), .in(verdict_discard),
      .out_valid(has_verdict), .out_ready(take && out_last), .out(discard)
  );

  logic [4:0] shift;
  logic [127:0] even, odd;
  logic [255:0] pair;

  rq_ram even_beats (
      .clk,
      .write(push && !next_beat[0]), .write_at(next_beat[9:1]), .write_data(in_data),
      .read(1'b1), .read_at(read_at[13:5] + {8'd0, read_at[4]}), .read_data(even)
  );

  rq_ram odd_beats (
      .clk,
      .write(push && next_beat[0]), .write_at(next_beat[9:1]), .write_data(in_data),
      .read(1'b1), .read_at(read_at[13:5]), .read_data(odd)
  );

  assign pair = shift[4] ? {even, odd} : {odd, even};

  always_ff @(posedge clk) begin
    shift <= read_at[4:0];
    read_data <= 128'(pair >> {shift[3:0], 3'd0});
    if (push) next_beat <= next_beat + 10'd1;
    if (rst) next_beat <= '0;
  end

endmodule
