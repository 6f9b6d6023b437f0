// The carry-less product of two 32-bit polynomials, by one level of Karatsuba.
module rq_clmul32 (
    input  logic [31:0] a,
    input  logic [31:0] b,
    output logic [63:0] product
);

  function automatic logic [31:0] schoolbook(input logic [15:0] x, input logic [15:0] y);
    schoolbook = '0;
    for (int i = 0; i < 16; i++) schoolbook = schoolbook ^ ({16'd0, x & {16{y[i]}}} << i);
  endfunction

  logic [31:0] low, high, middle;

  assign low = schoolbook(a[15:0], b[15:0]);
  assign high = schoolbook(a[31:16], b[31:16]);
  assign middle = schoolbook(a[15:0] ^ a[31:16], b[15:0] ^ b[31:16]);
  assign product = {high, low} ^ {16'd0, middle ^ low ^ high, 16'd0};

endmodule
