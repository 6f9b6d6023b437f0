// Watches frames go into the store, and makes one job for each.
//
// A job is a `candidate` if the frame holds a whole UDP datagram with right lengths and checksums
// that starts like a short-header packet. It may have two VLAN tags and IPv4 options. A frame of
// over 128 beats gets its job at that point, so frames of any length pass.
module rq_parser (
    input  logic                             clk,
    input  logic                             rst,
    input  logic                             push,       // only when `ready`
    output logic                             ready,
    input  logic [127:0]                     data,
    input  logic [15:0]                      keep,
    input  logic                             last,
    input  logic                             bad,        // the MAC found an error
    input  logic [9:0]                       next_beat,
    output logic                             out_valid,
    input  logic                             out_ready,
    output logic                             candidate,
    output rq_pkg::datagram_t                datagram,
    output logic [8*rq_pkg::HEAD_BYTES-1:0]  head        // the start of the UDP payload
);

  // Ethernet with two tags, IPv4 with all its options, UDP and the head take 139 bytes.
  localparam int FRONT_BEATS = 9;
  localparam logic [95:0] MAPPED = {16'hffff, 80'd0};

  // Receiving. After a frame's end, `settling` counts the cycles until its checksums are known.

  logic [128*FRONT_BEATS-1:0] front;
  logic [6:0] index;
  logic [2:0] settling;
  logic [4:0] kept;
  logic [9:0] first_beat;
  logic [11:0] frame_len;
  logic overlong, flawed, watched, ends;

  assign ready = settling == 0 && !out_valid;
  assign watched = push && !overlong;
  assign ends = watched && (last || &index);

  always_comb begin
    kept = '0;
    for (int i = 0; i < 16; i++) if (keep[i]) kept = 5'(i + 1);
  end

  for (genvar i = 0; i < FRONT_BEATS; i++) begin : g_front
    always_ff @(posedge clk) if (watched && index == i) front[128*i+:128] <= data;
  end

  always_ff @(posedge clk) begin
    if (push) overlong <= !last && (overlong || &index);
    if (watched) begin
      index <= ends ? '0 : index + 7'd1;
      frame_len <= {1'b0, index, 4'd0} + {7'd0, kept};
      flawed <= (index != 0 && flawed) || bad || (last ? (keep & (keep + 16'd1)) != 0 : !(&keep) || &index);
      if (index == 0) first_beat <= next_beat;
    end
    settling <= {settling[1:0], ends};
    out_valid <= settling[2] || (out_valid && !out_ready);
    if (rst) begin
      index <= '0;
      overlong <= 1'b0;
      settling <= '0;
      out_valid <= 1'b0;
    end
  end

  // Where the headers lie. All of this follows from the first two beats. Of a shorter frame the
  // rest of `front` is stale, but then the length check fails.

  function automatic logic is_tag(input logic [15:0] ether_type);
    is_tag = ether_type == 16'h0081 || ether_type == 16'ha888;
  endfunction

  logic [1:0] tags;
  logic [15:0] ether_type;
  logic [319:0] ip;
  logic [3:0] ip_words;
  logic [4:0] udp_word;
  logic [6:0] ip_at, addresses_at, addresses_end, udp_at;
  logic [16:0] ip_end;
  logic is_v6;

  assign tags = !is_tag(front[96+:16]) ? 2'd0 : !is_tag(front[128+:16]) ? 2'd1 : 2'd2;
  assign {ip, ether_type} = tags == 0 ? front[96+:336] : tags == 1 ? front[128+:336] : front[160+:336];
  assign is_v6 = ether_type == 16'hdd86;
  assign ip_words = is_v6 ? 4'd10 : ip[3:0];
  assign udp_word = {3'd0, tags} + {1'b0, ip_words};
  assign ip_at = 7'd14 + {3'd0, tags, 2'd0};
  assign addresses_at = ip_at + (is_v6 ? 7'd8 : 7'd12);
  assign addresses_end = ip_at + (is_v6 ? 7'd40 : 7'd20);
  assign udp_at = 7'd14 + {udp_word, 2'd0};
  assign ip_end = {10'd0, ip_at} + (is_v6 ? {1'b0, rq_pkg::swap16(ip[32+:16])} + 17'd40
                                          : {1'b0, rq_pkg::swap16(ip[16+:16])});

  // Checksums. The sums are over byte-swapped words, which gives the swapped sum.

  logic [127:0] beat, ip_part, udp_part;
  logic [6:0] beat_index;
  logic beat_valid, parts_valid;
  logic [26:0] ip_sum, udp_sum;

  function automatic logic [26:0] add_words(input logic [127:0] x);
    add_words = '0;
    for (int i = 0; i < 8; i++) add_words = add_words + {11'd0, x[16*i+:16]};
  endfunction

  // A sum of 27 bits folds to less than twice 0xffff, so once is enough.
  function automatic logic sums_to_ones(input logic [26:0] sum);
    sums_to_ones = {1'b0, sum[15:0]} + {6'd0, sum[26:16]} == 17'hffff;
  endfunction

  for (genvar i = 0; i < 16; i++) begin : g_byte
    logic [10:0] at;
    logic in_ip, in_addresses, in_udp;
    assign at = {beat_index, 4'(i)};
    assign in_ip = at >= {4'd0, ip_at} && at < {4'd0, udp_at};
    assign in_addresses = at >= {4'd0, addresses_at} && at < {4'd0, addresses_end};
    assign in_udp = at >= {4'd0, udp_at} && at < ip_end[10:0];
    always_ff @(posedge clk) begin
      ip_part[8*i+:8]  <= in_ip ? beat[8*i+:8] : '0;
      udp_part[8*i+:8] <= in_addresses || in_udp ? beat[8*i+:8] : '0;
    end
  end

  always_ff @(posedge clk) begin
    beat <= data;
    beat_index <= index;
    beat_valid <= watched;
    parts_valid <= beat_valid;
    if (parts_valid) begin
      ip_sum  <= ip_sum + add_words(ip_part);
      udp_sum <= udp_sum + add_words(udp_part);
    end
    if (watched && index == 0) begin
      ip_sum  <= '0;
      udp_sum <= '0;
    end
  end

  // The job. `front` stands still from a frame's end until its job is taken.

  logic [3:0] udp_shift;
  logic [16:0] expected_len;
  logic [15:0] udp_len;
  logic [63:0] udp;
  logic v4_ok, v6_ok, ip_ok, udp_ok, checksums_ok;

  assign {head, udp} = (64 + 8 * rq_pkg::HEAD_BYTES)'(front[128*FRONT_BEATS-1:8*34] >> {udp_shift, 5'd0});
  assign udp_len = rq_pkg::swap16(udp[32+:16]);

  // A fragment has "more fragments" set, or an offset.
  assign v4_ok = ether_type == 16'h0008 && ip[7:4] == 4 && ip_words >= 5 && (ip[48+:16] & 16'hff3f) == 0
      && ip[72+:8] == 17;
  // An IPv6 packet must not pass for an IPv4 one.
  assign v6_ok = is_v6 && ip[7:4] == 6 && ip[48+:8] == 17 && ip[64+:96] != MAPPED && ip[192+:96] != MAPPED;

  always_ff @(posedge clk) begin
    udp_shift <= 4'(udp_word - 5'd5);
    expected_len <= ip_end - {10'd0, udp_at};
    ip_ok <= (v4_ok || v6_ok) && ip_end <= {5'd0, frame_len} && !flawed;
    udp_ok <= {1'b0, udp_len} == expected_len && udp_len > 8 && udp_len <= 16'(8 + rq_map::MAX_PACKET) && !head[7];
    // Only IPv4 may go without a UDP checksum. The pseudo-header adds the protocol and the length.
    checksums_ok <= (is_v6 || sums_to_ones(ip_sum))
        && (udp[48+:16] == 0 ? !is_v6 : sums_to_ones(udp_sum + {11'd0, udp[32+:16]} + 27'h1100));
  end

  assign candidate = ip_ok && udp_ok && checksums_ok;
  assign datagram.remote_address = is_v6 ? ip[64+:128] : {ip[96+:32], MAPPED};
  assign datagram.local_address = is_v6 ? ip[192+:128] : {ip[128+:32], MAPPED};
  assign datagram.remote_port = rq_pkg::swap16(udp[0+:16]);
  assign datagram.local_port = rq_pkg::swap16(udp[16+:16]);
  assign datagram.ecn = is_v6 ? ip[13:12] : ip[9:8];
  assign datagram.first_beat = first_beat;
  assign datagram.start = udp_at + 7'd8;
  assign datagram.len = udp_len[10:0] - 11'd8;

  logic unused;
  assign unused = ^{front[95:0], ip[15:14], ip[11:10]};

endmodule
