// Four banks of one ring entry each, and the AXI4 master that writes committed banks to the host.
//
// An entry is one burst. It is aligned to its size, so it never crosses a 4 KiB boundary.
module rq_dma (
    input  logic                          clk,
    input  logic                          rst,
    output logic                          idle,
    output logic                          has_bank,
    input  logic                          write,
    input  logic [6:0]                    write_at,
    input  logic [127:0]                  write_data,
    input  logic                          commit,
    input  logic [6:0]                    last_beat,
    input  logic [rq_pkg::QUEUE_BITS-1:0] queue,
    input  logic [63:11]                  entry,
    output logic [rq_pkg::QUEUE_BITS-1:0] written_queue,  // with `bvalid`
    output logic                          awvalid,
    input  logic                          awready,
    output logic [63:0]                   awaddr,
    output logic [7:0]                    awlen,
    output logic                          wvalid,
    input  logic                          wready,
    output logic [127:0]                  wdata,
    output logic                          wlast,
    input  logic                          bvalid
);

  // How many banks have reached each stage.
  logic [2:0] committed, addressed, sent, answered;
  logic [63:11] entries[4];
  logic [6:0] last_beats[4];
  logic [rq_pkg::QUEUE_BITS-1:0] queues[4];
  logic [6:0] beat;
  logic fetch, is_last;

  assign idle = committed == answered;
  assign has_bank = (committed ^ answered) != 3'b100;
  assign written_queue = queues[answered[1:0]];
  assign awvalid = addressed != committed;
  assign awaddr = {entries[addressed[1:0]], 11'd0};
  assign awlen = {1'b0, last_beats[addressed[1:0]]};
  assign fetch = sent != committed && (!wvalid || wready);
  assign is_last = beat == last_beats[sent[1:0]];

  rq_ram banks (
      .clk, .write, .write_at({committed[1:0], write_at}), .write_data,
      .read(fetch), .read_at({sent[1:0], beat}), .read_data(wdata)
  );

  always_ff @(posedge clk) begin
    if (commit) begin
      entries[committed[1:0]] <= entry;
      last_beats[committed[1:0]] <= last_beat;
      queues[committed[1:0]] <= queue;
      committed <= committed + 3'd1;
    end
    if (awvalid && awready) addressed <= addressed + 3'd1;
    if (fetch) begin
      wlast <= is_last;
      beat  <= is_last ? '0 : beat + 7'd1;
      if (is_last) sent <= sent + 3'd1;
    end
    wvalid <= fetch || (wvalid && !wready);
    if (bvalid) answered <= answered + 3'd1;
    if (rst) begin
      {committed, addressed, sent, answered} <= '0;
      beat <= '0;
      wvalid <= 1'b0;
    end
  end

endmodule
