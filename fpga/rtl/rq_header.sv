// Removes header protection, expands the packet number, and picks the key and the nonce.
//
// In v1 and v2 the mask covers the packet number. In VReverso it also covers a stream ID and an
// offset, whose lengths are in the top two bits of the field before each.
module rq_header (
    input  logic                              clk,
    input  logic                              rst,
    output logic                              idle,
    input  logic                              in_valid,
    output logic                              in_ready,
    input  logic                              in_candidate,
    input  logic                              in_found,
    input  rq_pkg::datagram_t                 in_datagram,
    input  logic [8*rq_pkg::HEAD_BYTES-1:0]   in_head,
    input  logic [4:0]                        in_id_len,
    input  logic [rq_pkg::SLOT_BITS-1:0]      in_slot,
    // The key memory
    output logic [rq_pkg::SLOT_BITS-1:0]      slot,
    input  logic                              live,
    input  logic                              reverso,
    input  logic [rq_pkg::QUEUE_BITS-1:0]     queue,
    input  logic [31:0]                       cookie,
    input  logic [127:0]                      header_key,
    input  logic [31:0]                       generation,
    input  logic [447:0]                      keys,
    input  logic [63:0]                       expected,
    // The job
    output logic                              out_valid,
    input  logic                              out_ready,
    output logic                              candidate,
    output logic                              openable,
    output rq_pkg::datagram_t                 datagram,
    output rq_pkg::packet_t                   packet,
    output logic [8*rq_pkg::HEADER_BYTES-1:0] header,     // unmasked; ciphertext follows its end
    output logic [127:0]                      key,
    output logic [95:0]                       nonce
);

  localparam int HEADER_BITS = 8 * rq_pkg::HEADER_BYTES;
  localparam logic [2:0] IDLE = 3'd0, FETCH = 3'd1, SAMPLE = 3'd2, MASK = 3'd3, UNMASK = 3'd4;
  localparam logic [2:0] COMPARE = 3'd5, EXPAND = 3'd6, FINISH = 3'd7;

  logic [2:0] state;
  logic [4:0] id_len;
  logic [223:0] fields;  // from the packet number to the end of VReverso's sample
  logic [127:0] mask;
  logic usable, has_mask;

  assign idle = state == IDLE;
  assign in_ready = idle;
  assign out_valid = state == FINISH;
  assign usable = live && datagram.len >= {6'd0, id_len} + (reverso ? 11'd29 : 11'd21);

  rq_aes_block aes (
      .clk, .rst, .start(state == SAMPLE && usable), .key(header_key),
      .block(reverso ? fields[96+:128] : fields[32+:128]), .done(has_mask), .result(mask)
  );

  // Each length, less one.
  logic [1:0] number_size, stream_size, offset_size;
  logic [95:0] unmasked, covered;
  logic [3:0] fields_len;

  assign unmasked = fields[95:0] ^ mask[8+:96];
  assign number_size = header[1:0] ^ mask[1:0];
  assign stream_size = unmasked[7:6];
  assign offset_size = unmasked[14+8*number_size+:2];

  for (genvar i = 0; i < 12; i++) begin : g_covered
    assign covered[8*i+:8] = fields_len > i ? mask[8+8*i+:8] : '0;
  end

  // RFC 9000 appendix A.3, on the low bits alone.
  logic [31:0] truncated, low_bits, sent_bits, nearby;
  logic [32:0] window, half;
  logic [63:0] number;
  logic too_low, too_high;

  assign sent_bits = 32'hffffffff >> ({~number_size, 3'd0} + (reverso ? 5'd2 : 5'd0));
  assign nearby = expected[31:0] & low_bits;
  assign window = {1'b0, low_bits} + 33'd1;
  assign half = window >> 1;

  logic [5:0] header_len;
  logic [10:0] payload_len;
  logic is_next;

  always_ff @(posedge clk) begin
    case (state)
      IDLE:
      if (in_valid) begin
        candidate <= in_candidate;
        openable <= 1'b0;
        datagram <= in_datagram;
        id_len <= in_id_len;
        header <= in_head[HEADER_BITS-1:0];
        fields <= 224'(in_head[8*rq_pkg::HEAD_BYTES-1:8] >> {in_id_len, 3'd0});
        if (in_found) slot <= in_slot;
        state <= in_found ? FETCH : FINISH;
      end
      FETCH: state <= SAMPLE;
      SAMPLE: state <= usable ? MASK : FINISH;
      MASK:
      if (has_mask) begin
        fields_len <= {2'd0, number_size} + (reverso ? {2'd0, stream_size} + {2'd0, offset_size} + 4'd3 : 4'd1);
        low_bits <= sent_bits;
        truncated <= (rq_pkg::swap32(unmasked[31:0]) >> {~number_size, 3'd0}) & sent_bits;
        state <= UNMASK;
      end
      UNMASK: begin
        header <= header ^ {(HEADER_BITS - 8)'(covered) << {id_len, 3'd0}, 3'd0, mask[4:0]};
        header_len <= 6'd1 + {1'b0, id_len} + {2'd0, fields_len};
        state <= COMPARE;
      end
      COMPARE: begin
        number <= {expected[63:32], (expected[31:0] & ~low_bits) | truncated};
        too_low <= {1'b0, truncated} + half <= {1'b0, nearby} && !(&(expected[61:0] | {30'd0, low_bits}));
        too_high <= {1'b0, truncated} > {1'b0, nearby} + half && (expected & ~{32'd0, low_bits}) != 0;
        payload_len <= datagram.len - {5'd0, header_len} - 11'd16;
        is_next <= header[2] != generation[0];
        state <= EXPAND;
      end
      EXPAND: begin
        number <= number + (too_low ? {31'd0, window} : too_high ? ~{32'd0, low_bits} : '0);
        openable <= 1'b1;
        state <= FINISH;
      end
      default: if (out_ready) state <= IDLE;
    endcase
    if (rst) begin
      state <= IDLE;
      slot  <= '0;
    end
  end

  assign key = is_next ? keys[224+:128] : keys[0+:128];
  assign nonce = (is_next ? keys[352+:96] : keys[128+:96]) ^ {rq_pkg::swap64(number), 32'd0};
  assign packet.number = number;
  assign packet.cookie = cookie;
  assign packet.generation = generation + {31'd0, is_next};
  assign packet.slot = slot;
  assign packet.ring = queue;
  assign packet.header_len = header_len;
  assign packet.payload_len = payload_len;

  logic unused;
  assign unused = ^{mask[127:104], mask[7:5]};

endmodule
