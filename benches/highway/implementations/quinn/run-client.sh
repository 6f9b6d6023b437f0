#!/usr/bin/env bash
# shellcheck source=benches/highway/implementations/common.sh
source ./common.sh
ciphers aes chacha20
use quinn-peer
timed "${program[@]}" client
