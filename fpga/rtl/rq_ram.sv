// A block RAM with one write port and one read port. Data follows its address by a cycle.
module rq_ram #(
    parameter int WIDTH = 128,
    parameter int ADDRESS_BITS = 9
) (
    input  logic                    clk,
    input  logic                    write,
    input  logic [ADDRESS_BITS-1:0] write_at,
    input  logic [WIDTH-1:0]        write_data,
    input  logic                    read,
    input  logic [ADDRESS_BITS-1:0] read_at,
    output logic [WIDTH-1:0]        read_data
);

  (* ram_style = "block" *) logic [WIDTH-1:0] rows[2**ADDRESS_BITS];

  always_ff @(posedge clk) begin
    if (write) rows[write_at] <= write_data;
    if (read) read_data <= rows[read_at];
  end

endmodule
