// AES-128-GCM decryption at 128 bits a cycle.
//
// `start` sets the key stream of a message going, which may happen while the message before is
// still being read. Once `primed`, the user gives one `op` in each cycle, without a gap: HASH_KEY,
// TAG_MASK, any AAD blocks, exactly `blocks` TEXT blocks, and LENGTHS. `done` follows four cycles
// after LENGTHS, and the next message may begin then.
module rq_gcm (
    input  logic         clk,
    input  logic         rst,
    input  logic         start,
    output logic         ready,
    input  logic [127:0] key,
    input  logic [95:0]  nonce,
    input  logic [6:0]   blocks,
    output logic         primed,
    input  logic [2:0]   op,
    input  logic [127:0] data,       // with LENGTHS and until `done`: the tag
    input  logic [4:0]   data_len,   // bytes of AAD or TEXT: 16, but for the last of each
    output logic [127:0] plain,      // with TEXT; zero past `data_len`
    output logic         done,
    output logic         authentic   // only with `done`
);

  logic is_aad, is_text, is_lengths;
  logic [2:0] finishing;
  logic [10:0] aad_len, text_len;
  logic [127:0] stream, hash_key, tag_mask, kept, hashed, digest;

  assign is_aad = op == rq_pkg::OP_AAD;
  assign is_text = op == rq_pkg::OP_TEXT;
  assign is_lengths = op == rq_pkg::OP_LENGTHS;

  rq_keystream keystream (
      .clk, .rst, .start, .ready, .key, .nonce, .blocks,
      .out_valid(primed),
      .out_take (op == rq_pkg::OP_HASH_KEY || op == rq_pkg::OP_TAG_MASK || is_text),
      .out      (stream)
  );

  for (genvar i = 0; i < 16; i++) begin : g_kept
    assign kept[8*i+:8] = {8{data_len > i}};
  end

  assign plain = (data ^ stream) & kept;
  assign hashed = is_lengths ? {rq_pkg::swap64({50'd0, text_len, 3'd0}), rq_pkg::swap64({50'd0, aad_len, 3'd0})}
                             : data & kept;

  rq_ghash ghash (.clk, .hash_key, .valid(is_aad || is_text || is_lengths), .last(is_lengths), .block(hashed), .digest);

  always_ff @(posedge clk) begin
    if (op == rq_pkg::OP_HASH_KEY) hash_key <= stream;
    if (op == rq_pkg::OP_TAG_MASK) tag_mask <= stream;
    if (is_aad) aad_len <= aad_len + {6'd0, data_len};
    if (is_text) text_len <= text_len + {6'd0, data_len};
    finishing <= {finishing[1:0], is_lengths};
    done <= finishing[2];
    authentic <= finishing[2] && (digest ^ tag_mask) == data;
    if (rst || finishing[2]) begin
      hash_key <= '0;
      tag_mask <= '0;
      aad_len <= '0;
      text_len <= '0;
    end
    if (rst) begin
      finishing <= '0;
      done <= 1'b0;
      authentic <= 1'b0;
    end
  end

endmodule
