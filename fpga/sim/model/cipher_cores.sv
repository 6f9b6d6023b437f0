// The two cipher cores with their ports laid open, for test vectors that are not 1-RTT packets.
module cipher_cores (
    input  logic         clk,
    input  logic         rst,
    input  logic         start,
    input  logic [127:0] key,
    input  logic [95:0]  nonce,
    input  logic [6:0]   blocks,
    input  logic [2:0]   op,
    input  logic [127:0] data,
    input  logic [4:0]   data_len,
    output logic         ready,
    output logic         primed,
    output logic [127:0] plain,
    output logic         done,
    output logic         authentic,
    input  logic         mask_start,
    output logic         mask_done,
    output logic [127:0] mask
);

  rq_gcm gcm (.*);
  rq_aes_block aes (.clk, .rst, .start(mask_start), .key, .block(data), .done(mask_done), .result(mask));

endmodule
