// A queue in block RAM whose first element is always on show.
module rq_fifo #(
    parameter int WIDTH = 128,
    parameter int ADDRESS_BITS = 9
) (
    input  logic             clk,
    input  logic             rst,
    input  logic             push,      // only when `has_room`
    output logic             has_room,
    input  logic [WIDTH-1:0] in,
    output logic             out_valid,
    input  logic             out_ready,
    output logic [WIDTH-1:0] out
);

  logic [ADDRESS_BITS:0] written, fetched;
  logic fetch;

  assign has_room = (written ^ fetched) != {1'b1, {ADDRESS_BITS{1'b0}}};
  assign fetch = written != fetched && (!out_valid || out_ready);

  rq_ram #(.WIDTH(WIDTH), .ADDRESS_BITS(ADDRESS_BITS)) ram (
      .clk,
      .write(push), .write_at(written[ADDRESS_BITS-1:0]), .write_data(in),
      .read(fetch), .read_at(fetched[ADDRESS_BITS-1:0]), .read_data(out)
  );

  always_ff @(posedge clk) begin
    if (push) written <= written + 1'b1;
    if (fetch) fetched <= fetched + 1'b1;
    out_valid <= fetch || (out_valid && !out_ready);
    if (rst) begin
      written <= '0;
      fetched <= '0;
      out_valid <= 1'b0;
    end
  end

endmodule
