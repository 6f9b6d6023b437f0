// QUIC receive offload. It sits between an Ethernet MAC and its DMA engine, writes the 1-RTT
// packets that it can authenticate into rings in host memory, and passes all other frames on.
// docs/fpga.md describes it, and docs/fpga-interface.md its registers.
module revquic_offload (
    input  logic         aclk,
    input  logic         aresetn,
    output logic         irq,
    // Frames from the MAC, without preamble and FCS. `tuser` marks a bad one.
    input  logic         s_axis_tvalid,
    output logic         s_axis_tready,
    input  logic [127:0] s_axis_tdata,
    input  logic [15:0]  s_axis_tkeep,
    input  logic         s_axis_tlast,
    input  logic         s_axis_tuser,
    // Frames for the network stack
    output logic         m_axis_tvalid,
    input  logic         m_axis_tready,
    output logic [127:0] m_axis_tdata,
    output logic [15:0]  m_axis_tkeep,
    output logic         m_axis_tlast,
    output logic         m_axis_tuser,
    // Registers
    input  logic         s_axil_awvalid,
    output logic         s_axil_awready,
    input  logic [$clog2(rq_map::WINDOW_BYTES)-1:0] s_axil_awaddr,
    input  logic         s_axil_wvalid,
    output logic         s_axil_wready,
    input  logic [31:0]  s_axil_wdata,
    input  logic [3:0]   s_axil_wstrb,
    output logic         s_axil_bvalid,
    input  logic         s_axil_bready,
    output logic [1:0]   s_axil_bresp,
    input  logic         s_axil_arvalid,
    output logic         s_axil_arready,
    input  logic [$clog2(rq_map::WINDOW_BYTES)-1:0] s_axil_araddr,
    output logic         s_axil_rvalid,
    input  logic         s_axil_rready,
    output logic [31:0]  s_axil_rdata,
    output logic [1:0]   s_axil_rresp,
    // Writes to host memory
    output logic         m_axi_awvalid,
    input  logic         m_axi_awready,
    output logic [63:0]  m_axi_awaddr,
    output logic [7:0]   m_axi_awlen,
    output logic [2:0]   m_axi_awsize,
    output logic [1:0]   m_axi_awburst,
    output logic [3:0]   m_axi_awcache,
    output logic [2:0]   m_axi_awprot,
    output logic         m_axi_wvalid,
    input  logic         m_axi_wready,
    output logic [127:0] m_axi_wdata,
    output logic [15:0]  m_axi_wstrb,
    output logic         m_axi_wlast,
    input  logic         m_axi_bvalid,
    output logic         m_axi_bready,
    input  logic [1:0]   m_axi_bresp
);

  localparam int SLOT_BITS = rq_pkg::SLOT_BITS;
  localparam int QUEUE_BITS = rq_pkg::QUEUE_BITS;

  logic clk, rst;
  assign clk = aclk;
  assign rst = !aresetn;

  // Frames and their verdicts
  logic push, store_has_room, parser_ready;
  logic [9:0] next_beat;
  logic [13:0] read_at;
  logic [127:0] read_data;
  logic opened, other, unknown, failed, no_room, verdict;

  // The job after each stage
  logic parsed_valid, parsed_ready, parsed_candidate;
  logic routed_valid, routed_ready, routed_candidate, routed_found;
  logic unmasked_valid, unmasked_ready, unmasked_candidate, unmasked_openable;
  rq_pkg::datagram_t parsed_datagram, routed_datagram, unmasked_datagram;
  logic [8*rq_pkg::HEAD_BYTES-1:0] parsed_head, routed_head;
  logic [4:0] routed_id_len;
  logic [SLOT_BITS-1:0] routed_slot;
  rq_pkg::packet_t unmasked_packet;
  logic [8*rq_pkg::HEADER_BYTES-1:0] unmasked_header;
  logic [127:0] unmasked_key;
  logic [95:0] unmasked_nonce;

  // A slot as it is read, and as a command writes it
  logic [SLOT_BITS-1:0] slot, command_slot, opener_slot;
  logic [QUEUE_BITS-1:0] queue, command_queue, opener_queue, written_queue;
  logic live, new_live, reverso, new_reverso;
  logic [31:0] cookie, new_cookie, generation, new_generation;
  logic [127:0] header_key, new_header_key;
  logic [447:0] keys, new_keys;
  logic [63:0] expected, command_number, opener_number;

  // Commands
  logic hold, lookup_idle, header_idle, opener_idle, slots_idle, dma_idle;
  logic write_keys, write_rest, raise, add, add_done, has_vacancy, remove, open, close;
  rq_pkg::route_t add_route;
  logic [rq_pkg::ID_BITS-1:0] vacancy, remove_entry;
  logic [63:11] ring_base;
  logic [3:0] ring_order;

  // Registers
  logic register_write, set_tail, head_failed;
  logic [11:0] register_at;
  logic [31:0] status;
  logic [rq_pkg::MAX_ID:0] lengths;
  logic [2**QUEUE_BITS-1:0] arm, disarm, pending;
  logic [15:0] head;
  logic [rq_map::COUNTER_COUNT-1:0] count;

  // The way to the rings
  logic has_bank, bank_write, ring_has_room, write_failed;
  logic [6:0] bank_at, last_beat;
  logic [127:0] bank_data;
  logic [63:11] entry;

  assign s_axis_tready = store_has_room && parser_ready;
  assign push = s_axis_tvalid && s_axis_tready;
  assign verdict = opened || other || unknown || failed || no_room;
  assign write_failed = m_axi_bresp != 0;

  assign count[rq_map::COUNT_FRAMES] = verdict;
  assign count[rq_map::COUNT_OPENED] = opened;
  assign count[rq_map::COUNT_OTHER] = other;
  assign count[rq_map::COUNT_UNKNOWN] = unknown;
  assign count[rq_map::COUNT_FAILED] = failed;
  assign count[rq_map::COUNT_NO_ROOM] = no_room;
  assign count[rq_map::COUNT_BUS_ERRORS] = m_axi_bvalid && write_failed;

  // Incrementing bursts of whole beats, not bufferable, so that the response means "in memory".
  assign m_axi_awsize = 3'd4;
  assign m_axi_awburst = 2'b01;
  assign m_axi_awcache = 4'b0010;
  assign m_axi_awprot = 3'b010;
  assign m_axi_wstrb = '1;
  assign m_axi_bready = 1'b1;

  always_ff @(posedge clk) irq <= pending != 0;

  rq_store store (
      .clk, .rst, .push, .has_room(store_has_room),
      .in_data(s_axis_tdata), .in_keep(s_axis_tkeep), .in_last(s_axis_tlast), .in_user(s_axis_tuser),
      .next_beat, .read_at, .read_data, .verdict, .verdict_discard(opened),
      .out_valid(m_axis_tvalid), .out_ready(m_axis_tready),
      .out_data(m_axis_tdata), .out_keep(m_axis_tkeep), .out_last(m_axis_tlast), .out_user(m_axis_tuser)
  );

  rq_parser parser (
      .clk, .rst, .push, .ready(parser_ready),
      .data(s_axis_tdata), .keep(s_axis_tkeep), .last(s_axis_tlast), .bad(s_axis_tuser), .next_beat,
      .out_valid(parsed_valid), .out_ready(parsed_ready),
      .candidate(parsed_candidate), .datagram(parsed_datagram), .head(parsed_head)
  );

  rq_lookup lookup (
      .clk, .rst, .lengths, .hold, .idle(lookup_idle),
      .in_valid(parsed_valid), .in_ready(parsed_ready),
      .in_candidate(parsed_candidate), .in_datagram(parsed_datagram), .in_head(parsed_head),
      .out_valid(routed_valid), .out_ready(routed_ready), .candidate(routed_candidate), .found(routed_found),
      .datagram(routed_datagram), .head(routed_head), .id_len(routed_id_len), .slot(routed_slot),
      .add, .add_route, .add_slot(command_slot), .add_done, .has_vacancy, .vacancy, .remove, .remove_entry
  );

  rq_slots slots (
      .clk, .rst, .idle(slots_idle), .write_keys, .write_rest, .write_slot(command_slot),
      .new_live, .new_reverso, .new_queue(command_queue), .new_cookie, .new_header_key, .new_generation, .new_keys,
      .new_expected(command_number),
      .raise(raise || opened || no_room),
      .raise_slot(raise ? command_slot : opener_slot),
      .raise_to(raise ? command_number : opener_number + 64'd1),
      .slot, .live, .reverso, .queue, .cookie, .header_key, .generation, .keys, .expected
  );

  rq_header unmasker (
      .clk, .rst, .idle(header_idle),
      .in_valid(routed_valid), .in_ready(routed_ready), .in_candidate(routed_candidate), .in_found(routed_found),
      .in_datagram(routed_datagram), .in_head(routed_head), .in_id_len(routed_id_len), .in_slot(routed_slot),
      .slot, .live, .reverso, .queue, .cookie, .header_key, .generation, .keys, .expected,
      .out_valid(unmasked_valid), .out_ready(unmasked_ready),
      .candidate(unmasked_candidate), .openable(unmasked_openable), .datagram(unmasked_datagram),
      .packet(unmasked_packet), .header(unmasked_header), .key(unmasked_key), .nonce(unmasked_nonce)
  );

  rq_opener opener (
      .clk, .rst, .idle(opener_idle),
      .in_valid(unmasked_valid), .in_ready(unmasked_ready),
      .in_candidate(unmasked_candidate), .in_openable(unmasked_openable), .in_datagram(unmasked_datagram),
      .in_packet(unmasked_packet), .in_header(unmasked_header), .in_key(unmasked_key), .in_nonce(unmasked_nonce),
      .read_at, .read_data,
      .has_bank, .write(bank_write), .write_at(bank_at), .write_data(bank_data), .last_beat,
      .slot(opener_slot), .queue(opener_queue), .number(opener_number), .ring_has_room,
      .opened, .other, .unknown, .failed, .no_room
  );

  rq_rings rings (
      .clk, .rst, .open, .close, .command_queue, .base(ring_base), .order(ring_order),
      .set_tail, .tail_queue(register_at[2+:QUEUE_BITS]), .tail(s_axil_wdata[15:0]),
      .head_queue(s_axil_araddr[2+:QUEUE_BITS]), .head, .head_failed, .arm, .disarm, .pending,
      .queue(opener_queue), .has_room(ring_has_room), .entry, .claim(opened),
      .written(m_axi_bvalid), .write_failed, .written_queue
  );

  rq_dma dma (
      .clk, .rst, .idle(dma_idle), .has_bank, .write(bank_write), .write_at(bank_at), .write_data(bank_data),
      .commit(opened), .last_beat, .queue(opener_queue), .entry, .written_queue,
      .awvalid(m_axi_awvalid), .awready(m_axi_awready), .awaddr(m_axi_awaddr), .awlen(m_axi_awlen),
      .wvalid(m_axi_wvalid), .wready(m_axi_wready), .wdata(m_axi_wdata), .wlast(m_axi_wlast),
      .bvalid(m_axi_bvalid)
  );

  rq_commands commands (
      .clk, .rst, .write(register_write), .write_at(register_at), .write_data(s_axil_wdata), .status, .hold,
      .drained(lookup_idle && header_idle && opener_idle && slots_idle && dma_idle),
      .write_keys, .write_rest, .raise, .slot(command_slot), .live(new_live), .reverso(new_reverso),
      .cookie(new_cookie), .header_key(new_header_key), .generation(new_generation), .keys(new_keys),
      .number(command_number),
      .add, .route(add_route), .add_done, .exists(routed_found), .has_vacancy, .vacancy,
      .remove, .entry(remove_entry), .open, .close, .queue(command_queue), .ring_base, .ring_order
  );

  rq_registers registers (
      .clk, .rst,
      .awvalid(s_axil_awvalid), .awready(s_axil_awready), .awaddr(s_axil_awaddr),
      .wvalid(s_axil_wvalid), .wready(s_axil_wready), .wdata(s_axil_wdata), .wstrb(s_axil_wstrb),
      .bvalid(s_axil_bvalid), .bready(s_axil_bready), .bresp(s_axil_bresp),
      .arvalid(s_axil_arvalid), .arready(s_axil_arready), .araddr(s_axil_araddr),
      .rvalid(s_axil_rvalid), .rready(s_axil_rready), .rdata(s_axil_rdata), .rresp(s_axil_rresp),
      .write(register_write), .write_at(register_at), .lengths, .arm, .disarm, .set_tail,
      .status, .pending, .head, .head_failed, .count
  );

endmodule
