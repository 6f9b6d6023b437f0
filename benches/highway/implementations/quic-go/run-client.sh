#!/usr/bin/env bash
# shellcheck source=benches/highway/implementations/common.sh
source ./common.sh
ciphers default
use quic-go
ROLE=client ALPN=h3 timed "${program[@]}"
