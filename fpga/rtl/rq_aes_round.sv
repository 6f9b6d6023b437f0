// One round of AES-128 encryption, together with its step of the key schedule.
module rq_aes_round (
    input  logic [127:0] state,
    input  logic [127:0] key,         // of the round before
    input  logic [7:0]   rcon,
    input  logic         last,        // the tenth round does not mix columns
    output logic [127:0] next_state,
    output logic [127:0] next_key
);

  function automatic logic [31:0] mix(input logic [31:0] column);
    logic [31:0] pairs, carries;
    pairs = column ^ {column[7:0], column[31:8]};
    carries = (pairs >> 7) & 32'h01010101;
    mix = ((pairs << 1) & 32'hfefefefe) ^ carries ^ (carries << 1) ^ (carries << 3) ^ (carries << 4)
        ^ {column[7:0], column[31:8]} ^ {pairs[15:0], pairs[31:16]};
  endfunction

  logic [31:0] rotated, word0, word1, word2, word3;

  for (genvar row = 0; row < 4; row++) begin : g_key
    rq_aes_sbox sbox (.in(key[96+8*((row+1)%4)+:8]), .out(rotated[8*row+:8]));
  end

  assign word0 = key[31:0] ^ rotated ^ {24'd0, rcon};
  assign word1 = key[63:32] ^ word0;
  assign word2 = key[95:64] ^ word1;
  assign word3 = key[127:96] ^ word2;
  assign next_key = {word3, word2, word1, word0};

  for (genvar col = 0; col < 4; col++) begin : g_column
    logic [31:0] shifted;
    for (genvar row = 0; row < 4; row++) begin : g_row
      rq_aes_sbox sbox (.in(state[32*((col+row)%4)+8*row+:8]), .out(shifted[8*row+:8]));
    end
    assign next_state[32*col+:32] = (last ? shifted : mix(shifted)) ^ next_key[32*col+:32];
  end

endmodule
