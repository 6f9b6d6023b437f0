// GHASH at a block per cycle, with a multiplier that takes two cycles.
//
// Even and odd blocks form two chains that share the multiplier. Every block is multiplied by H^2
// but the last, which is multiplied by H, and the sum of the chains is then the digest.
// A message's blocks must come without a gap, and two idle cycles must part it from the next.
module rq_ghash (
    input  logic         clk,
    input  logic [127:0] hash_key,
    input  logic         valid,
    input  logic         last,
    input  logic [127:0] block,
    output logic [127:0] digest    // in the third cycle after `last`
);

  // GCM numbers the bits of a byte from the top. After this, bit i is the coefficient of x^i.
  function automatic logic [127:0] reflect(input logic [127:0] x);
    logic [127:0] y;
    y = ((x >> 1) & {16{8'h55}}) | ((x << 1) & {16{8'haa}});
    y = ((y >> 2) & {16{8'h33}}) | ((y << 2) & {16{8'hcc}});
    reflect = ((y >> 4) & {16{8'h0f}}) | ((y << 4) & {16{8'hf0}});
  endfunction

  // Modulo x^128 + x^7 + x^2 + x + 1.
  function automatic logic [127:0] reduce(input logic [255:0] x);
    logic [127:0] high;
    high = x[255:128] ^ (x[255:128] >> 127) ^ (x[255:128] >> 126) ^ (x[255:128] >> 121);
    reduce = x[127:0] ^ high ^ (high << 1) ^ (high << 2) ^ (high << 7);
  endfunction

  // Squaring only spreads the bits.
  function automatic logic [255:0] spread(input logic [127:0] x);
    spread = '0;
    for (int i = 0; i < 128; i++) spread[2*i] = x[i];
  endfunction

  // Karatsuba's operands: the low half, the high half and their sum, and each of those again.
  function automatic logic [95:0] split64(input logic [63:0] x);
    split64 = {x[63:32] ^ x[31:0], x};
  endfunction

  function automatic logic [287:0] split128(input logic [127:0] x);
    split128 = {split64(x[127:64] ^ x[63:0]), split64(x[127:64]), split64(x[63:0])};
  endfunction

  function automatic logic [127:0] join64(input logic [191:0] p);
    join64 = p[127:0] ^ {32'd0, p[191:128] ^ p[127:64] ^ p[63:0], 32'd0};
  endfunction

  function automatic logic [255:0] join128(input logic [575:0] p);
    logic [127:0] low, high;
    low = join64(p[191:0]);
    high = join64(p[383:192]);
    join128 = {high, low} ^ {64'd0, join64(p[575:384]) ^ high ^ low, 64'd0};
  endfunction

  logic [127:0] term, factor, chain, other_chain;
  logic [287:0] left, right;
  logic [575:0] products, held_products;

  assign left = split128(term ^ chain);
  assign right = split128(factor);

  for (genvar i = 0; i < 9; i++) begin : g_product
    rq_clmul32 multiplier (.a(left[32*i+:32]), .b(right[32*i+:32]), .product(products[64*i+:64]));
  end

  // Between messages the factor is zero, which clears both chains.
  always_ff @(posedge clk) begin
    term <= reflect(block);
    if (!valid) factor <= '0;
    else if (last) factor <= reflect(hash_key);
    else factor <= reduce(spread(reflect(hash_key)));
    held_products <= products;
    chain <= reduce(join128(held_products));
    other_chain <= chain;
  end

  assign digest = reflect(chain ^ other_chain);

endmodule
