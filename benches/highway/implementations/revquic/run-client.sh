#!/usr/bin/env bash
# shellcheck source=benches/highway/implementations/common.sh
source ./common.sh
ciphers aes aes-software chacha20
use revquic-client
[[ -z $CIPHER ]] || options+=(--cipher "${CIPHER/#aes*/aes128}")
[[ ${OPTIONS:-} == *--wire* ]] || options+=(--wire "$(<WIRE)")
timed "${program[@]}" -k -f --stats "$LOGS/stats.json" --output-dir "$DOWNLOADS" \
    "${options[@]}" "$REQUESTS"
