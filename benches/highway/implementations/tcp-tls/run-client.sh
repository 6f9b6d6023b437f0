#!/usr/bin/env bash
# shellcheck source=benches/highway/implementations/common.sh
source ./common.sh
ciphers aes aes-software chacha20
use curl
timed "${program[@]}" --disable --http1.1 --insecure --fail --silent --show-error --globoff --noproxy '*' \
    --output-dir "$DOWNLOADS" --remote-name "${options[@]}" "$REQUESTS"
