#!/usr/bin/env bash
# shellcheck source=benches/highway/implementations/common.sh
source ./common.sh
ciphers aes aes-software chacha20
use quiche-peer
exec "${program[@]}" server
