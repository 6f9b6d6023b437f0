// The table of connection IDs, which finds the slot of a packet.
//
// A short header does not say how long its ID is, so each length in use is tried, longest first.
// An ID lies in one of eight entries, chosen by double hashing, and must match in full, together
// with the local address and port. A length that misses costs 13 cycles.
module rq_lookup (
    input  logic                            clk,
    input  logic                            rst,
    input  logic [rq_pkg::MAX_ID:0]         lengths,
    input  logic                            hold,       // take no job
    output logic                            idle,
    // Jobs
    input  logic                            in_valid,
    output logic                            in_ready,
    input  logic                            in_candidate,
    input  rq_pkg::datagram_t               in_datagram,
    input  logic [8*rq_pkg::HEAD_BYTES-1:0] in_head,
    output logic                            out_valid,
    input  logic                            out_ready,
    output logic                            candidate,
    output logic                            found,
    output rq_pkg::datagram_t               datagram,
    output logic [8*rq_pkg::HEAD_BYTES-1:0] head,
    output logic [4:0]                      id_len,
    output logic [rq_pkg::SLOT_BITS-1:0]    slot,
    // Commands, only while idle and held. Their arguments stay until the end.
    input  logic                            add,
    input  rq_pkg::route_t                  add_route,
    input  logic [rq_pkg::SLOT_BITS-1:0]    add_slot,
    output logic                            add_done,   // `found` tells that it was there already
    output logic                            has_vacancy,
    output logic [rq_pkg::ID_BITS-1:0]      vacancy,
    input  logic                            remove,
    input  logic [rq_pkg::ID_BITS-1:0]      remove_entry
);

  localparam int ID_BITS = rq_pkg::ID_BITS;
  localparam int ROUTE_BITS = 128 + 16 + 5 + 160;
  localparam int HASHED_BITS = 16 + 5 + 160;
  // The bits of pi, for a Toeplitz hash.
  localparam logic [207:0] TAPS = 208'h243f6a8885a308d313198a2e03707344a4093822299f31d0082e;

  localparam logic [2:0] IDLE = 3'd0, PICK = 3'd1, MASK = 3'd2, HASH = 3'd3, PROBE = 3'd4, FINISH = 3'd5;

  logic [2:0] state;
  logic adding;
  logic [rq_pkg::MAX_ID:0] untried;
  logic [4:0] longest;
  logic [159:0] id, id_mask;
  logic [ROUTE_BITS-1:0] wanted, entry_route;
  logic [2*ID_BITS-2:0] hash;
  logic [ID_BITS-1:0] probe_at, stride, entry_at;
  logic [3:0] probes;
  logic entry_used, hit;
  logic [rq_pkg::SLOT_BITS-1:0] entry_slot;

  assign idle = state == IDLE;
  assign in_ready = idle && !hold;
  assign out_valid = state == FINISH && !adding;
  assign add_done = state == FINISH && adding;

  rq_ram #(.WIDTH(1 + rq_pkg::SLOT_BITS + ROUTE_BITS), .ADDRESS_BITS(ID_BITS)) entries (
      .clk,
      .write(remove || (add_done && !found && has_vacancy)),
      .write_at(remove ? remove_entry : vacancy),
      .write_data({!remove, add_slot, wanted}),
      .read(state == PROBE), .read_at(probe_at), .read_data({entry_used, entry_slot, entry_route})
  );

  always_comb begin
    longest = '0;
    for (int i = 0; i <= rq_pkg::MAX_ID; i++) if (untried[i]) longest = 5'(i);
  end

  for (genvar i = 0; i < rq_pkg::MAX_ID; i++) begin : g_mask
    assign id_mask[8*i+:8] = {8{id_len == 0 ? i < 18 : id_len > i}};
  end

  for (genvar i = 0; i < 2 * ID_BITS - 1; i++) begin : g_hash
    assign hash[i] = ^(wanted[HASHED_BITS-1:0] & TAPS[i+:HASHED_BITS]);
  end

  assign id = adding ? add_route.id
            : id_len == 0 ? {16'd0, datagram.remote_port, datagram.remote_address} : head[8+:160];

  always_ff @(posedge clk) begin
    case (state)
      IDLE: begin
        found <= 1'b0;
        has_vacancy <= 1'b0;
        adding <= add;
        if (add) begin
          untried <= '0;
          id_len <= add_route.len;
          state <= MASK;
        end else if (in_valid && in_ready) begin
          candidate <= in_candidate;
          datagram <= in_datagram;
          head <= in_head;
          untried <= lengths;
          state <= in_candidate ? PICK : FINISH;
        end
      end
      PICK: begin
        id_len <= longest;
        untried[longest] <= 1'b0;
        state <= untried == 0 ? FINISH : MASK;
      end
      MASK: begin
        wanted <= {adding ? {add_route.address, add_route.port} : {datagram.local_address, datagram.local_port},
                   id_len, id & id_mask};
        state <= HASH;
      end
      HASH: begin
        {stride, probe_at} <= {hash[2*ID_BITS-2:ID_BITS], 1'b1, hash[ID_BITS-1:0]};
        probes <= '0;
        hit <= 1'b0;
        state <= PROBE;
      end
      // An entry is read in one cycle, compared in the next, and acted on in the third.
      PROBE: begin
        probes <= probes + 4'd1;
        probe_at <= probe_at + stride;
        entry_at <= probe_at;
        if (hit) begin
          found <= 1'b1;
          state <= FINISH;
        end else if (probes == 9) begin
          state <= PICK;
        end else if (probes != 0) begin
          hit <= entry_used && entry_route == wanted;
          slot <= entry_slot;
          if (!entry_used && !has_vacancy) {has_vacancy, vacancy} <= {1'b1, entry_at};
        end
      end
      default: if (adding || out_ready) state <= IDLE;
    endcase
    if (rst) state <= IDLE;
  end

endmodule
