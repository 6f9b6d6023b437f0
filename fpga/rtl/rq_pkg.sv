// Sizes, types and small functions that the modules share.
//
// Byte strings keep their wire order everywhere: byte i of a vector is bits [8*i +: 8].
package rq_pkg;

  localparam int SLOT_BITS = 9;
  localparam int ID_BITS = 12;
  localparam int QUEUE_BITS = 4;

  // The longest connection ID, and what may follow it before the end of the sample.
  localparam int MAX_ID = 20;
  localparam int HEAD_BYTES = 1 + MAX_ID + 12 + 16;
  localparam int HEADER_BYTES = 1 + MAX_ID + 12;

  // The steps of one GCM message, in their order.
  localparam logic [2:0] OP_NONE = 3'd0;
  localparam logic [2:0] OP_HASH_KEY = 3'd1;
  localparam logic [2:0] OP_TAG_MASK = 3'd2;
  localparam logic [2:0] OP_AAD = 3'd3;
  localparam logic [2:0] OP_TEXT = 3'd4;
  localparam logic [2:0] OP_LENGTHS = 3'd5;

  // A UDP datagram that waits in the frame store. IPv4 addresses are mapped into IPv6.
  typedef struct packed {
    logic [127:0] remote_address;
    logic [127:0] local_address;
    logic [15:0]  remote_port;
    logic [15:0]  local_port;
    logic [1:0]   ecn;
    logic [9:0]   first_beat;  // of the frame, in the store
    logic [6:0]   start;       // of the UDP payload, in the frame
    logic [10:0]  len;         // of the UDP payload
  } datagram_t;

  // What a connection ID is looked up by. For an empty ID, `id` holds the peer's port and address.
  typedef struct packed {
    logic [127:0] address;
    logic [15:0]  port;
    logic [4:0]   len;
    logic [159:0] id;
  } route_t;

  // What the header stage has learnt about a packet.
  typedef struct packed {
    logic [63:0]           number;
    logic [31:0]           cookie;
    logic [31:0]           generation;
    logic [SLOT_BITS-1:0]  slot;
    logic [QUEUE_BITS-1:0] ring;
    logic [5:0]            header_len;
    logic [10:0]           payload_len;
  } packet_t;

  // Between network byte order and a number.
  function automatic logic [15:0] swap16(input logic [15:0] x);
    swap16 = {x[7:0], x[15:8]};
  endfunction

  function automatic logic [31:0] swap32(input logic [31:0] x);
    swap32 = {x[7:0], x[15:8], x[23:16], x[31:24]};
  endfunction

  function automatic logic [63:0] swap64(input logic [63:0] x);
    swap64 = {x[7:0], x[15:8], x[23:16], x[31:24], x[39:32], x[47:40], x[55:48], x[63:56]};
  endfunction

  // Multiplication by x in the field of AES.
  function automatic logic [7:0] xtime(input logic [7:0] x);
    xtime = {x[6:0], 1'b0} ^ (x[7] ? 8'h1b : 8'h00);
  endfunction

endpackage
