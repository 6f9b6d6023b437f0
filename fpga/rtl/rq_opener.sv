// Decrypts a packet from the frame store into a bank of the DMA engine, and gives the verdict.
//
// The bank is laid out as the ring entry will be. It is committed only if the tag is right and the
// ring has room. In every other case the next packet overwrites it, and the frame passes through.
module rq_opener (
    input  logic                              clk,
    input  logic                              rst,
    output logic                              idle,
    input  logic                              in_valid,
    output logic                              in_ready,
    input  logic                              in_candidate,
    input  logic                              in_openable,
    input  rq_pkg::datagram_t                 in_datagram,
    input  rq_pkg::packet_t                   in_packet,
    input  logic [8*rq_pkg::HEADER_BYTES-1:0] in_header,
    input  logic [127:0]                      in_key,
    input  logic [95:0]                       in_nonce,
    // The frame store
    output logic [13:0]                       read_at,
    input  logic [127:0]                      read_data,
    // The bank
    input  logic                              has_bank,
    output logic                              write,
    output logic [6:0]                        write_at,
    output logic [127:0]                      write_data,
    output logic [6:0]                        last_beat,
    // The packet being opened
    output logic [rq_pkg::SLOT_BITS-1:0]      slot,
    output logic [rq_pkg::QUEUE_BITS-1:0]     queue,
    output logic [63:0]                       number,
    input  logic                              ring_has_room,
    // Exactly one of these for each job
    output logic                              opened,
    output logic                              other,
    output logic                              unknown,
    output logic                              failed,
    output logic                              no_room
);

  localparam int DESCRIPTOR_BEATS = rq_map::DESCRIPTOR_BYTES / 16;
  // The states up to LENGTHS are the operations of the GCM core.
  localparam logic [2:0] IDLE = rq_pkg::OP_NONE, LAST_WRITE = 3'd6, VERIFY = 3'd7;

  logic [2:0] state, op;
  rq_pkg::datagram_t datagram;
  rq_pkg::packet_t packet;
  logic [8*rq_pkg::HEADER_BYTES-1:0] header;
  logic [10:0] left;  // bytes of header, and then of payload
  logic [10:0] offset, tag_offset, payload_offset;
  logic [1:0] header_blocks;
  logic start, started, gcm_ready, primed, done, authentic, is_data, ends;
  logic [127:0] plain;

  assign idle = state == IDLE;
  assign op = state >= LAST_WRITE ? rq_pkg::OP_NONE : state;
  assign is_data = state == rq_pkg::OP_AAD || state == rq_pkg::OP_TEXT;
  assign ends = left <= 16;

  // The waiting job's key stream starts while the job before is still being read.
  assign start = in_valid && in_openable && !started && gcm_ready;
  assign in_ready = idle && (!in_openable || (started && primed && has_bank));

  rq_gcm gcm (
      .clk, .rst, .start, .ready(gcm_ready), .key(in_key), .nonce(in_nonce),
      .blocks(7'((in_packet.payload_len + 11'd15) >> 4)), .primed, .op,
      .data(state == rq_pkg::OP_AAD ? header[127:0] : read_data),
      .data_len(ends ? left[4:0] : 5'd16), .plain, .done, .authentic
  );

  // Reads run two cycles ahead. They start early enough to reach the payload just after the
  // header's blocks, and come to rest on the tag.
  assign read_at = {datagram.first_beat, 4'd0} + {3'd0, offset};
  assign payload_offset = {4'd0, in_datagram.start} + {5'd0, in_packet.header_len};
  assign header_blocks = 2'((in_packet.header_len + 6'd15) >> 4);

  always_ff @(posedge clk) begin
    if (start) started <= 1'b1;
    offset <= tag_offset - offset > 16 ? offset + 11'd16 : tag_offset;
    if (is_data) begin
      last_beat <= last_beat + 7'd1;
      left <= left - 11'd16;
    end
    case (state)
      IDLE:
      if (in_valid && in_ready && in_openable) begin
        started <= 1'b0;
        datagram <= in_datagram;
        packet <= in_packet;
        header <= in_header;
        left <= {5'd0, in_packet.header_len};
        offset <= payload_offset - {5'd0, header_blocks, 4'd0};
        tag_offset <= payload_offset + in_packet.payload_len;
        last_beat <= 7'(DESCRIPTOR_BEATS - 1);
        state <= rq_pkg::OP_HASH_KEY;
      end
      rq_pkg::OP_AAD: begin
        header <= header >> 128;
        if (ends) begin
          left  <= packet.payload_len;
          state <= packet.payload_len == 0 ? rq_pkg::OP_LENGTHS : rq_pkg::OP_TEXT;
        end
      end
      rq_pkg::OP_TEXT: if (ends) state <= rq_pkg::OP_LENGTHS;
      VERIFY: if (done) state <= IDLE;
      default: state <= state + 3'd1;
    endcase
    if (rst) begin
      state   <= IDLE;
      started <= 1'b0;
    end
  end

  logic [8*rq_map::DESCRIPTOR_BYTES-1:0] descriptor;

  always_comb begin
    descriptor = '0;
    descriptor[8*rq_map::DESC_NUMBER+:64] = packet.number;
    descriptor[8*rq_map::DESC_COOKIE+:32] = packet.cookie;
    descriptor[8*rq_map::DESC_GENERATION+:32] = packet.generation;
    descriptor[8*rq_map::DESC_SLOT+:rq_pkg::SLOT_BITS] = packet.slot;
    descriptor[8*rq_map::DESC_PAYLOAD_LEN+:11] = packet.payload_len;
    descriptor[8*rq_map::DESC_HEADER_LEN+:6] = packet.header_len;
    descriptor[8*rq_map::DESC_ECN+:2] = datagram.ecn;
    descriptor[8*rq_map::DESC_REMOTE_PORT+:16] = datagram.remote_port;
    descriptor[8*rq_map::DESC_LOCAL_PORT+:16] = datagram.local_port;
    descriptor[8*rq_map::DESC_REMOTE_ADDRESS+:128] = datagram.remote_address;
    descriptor[8*rq_map::DESC_LOCAL_ADDRESS+:128] = datagram.local_address;
  end

  // In the entry the header is moved up to meet the payload, which starts on a beat.
  logic [127:8] earlier_header;
  logic [127:0] moved_header;

  assign moved_header = 128'({header[127:0], earlier_header} >> {packet.header_len[3:0] - 4'd1, 3'd0});

  always_ff @(posedge clk) earlier_header <= state == rq_pkg::OP_AAD ? header[127:8] : '0;

  // The descriptor's four beats are written in the cycles that have no data.
  logic [1:0] part;

  assign part = state == rq_pkg::OP_HASH_KEY ? 2'd0 : state == rq_pkg::OP_TAG_MASK ? 2'd1
              : state == rq_pkg::OP_LENGTHS ? 2'd2 : 2'd3;
  assign write = !idle && state != VERIFY;
  assign write_at = is_data ? last_beat + 7'd1 : {5'd0, part};
  assign write_data = state == rq_pkg::OP_TEXT ? plain
                    : state == rq_pkg::OP_AAD ? moved_header : descriptor[{part, 7'd0}+:128];

  assign slot = packet.slot;
  assign queue = packet.ring;
  assign number = packet.number;
  assign opened = authentic && ring_has_room;
  assign no_room = authentic && !ring_has_room;
  assign failed = done && !authentic;
  assign other = idle && in_valid && !in_candidate;
  assign unknown = idle && in_valid && in_candidate && !in_openable;

  logic unused;
  assign unused = ^{datagram.start, datagram.len};

endmodule
