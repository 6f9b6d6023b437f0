#!/usr/bin/env bash
# shellcheck source=benches/highway/implementations/common.sh
source ./common.sh
ciphers aes aes-software chacha20
use revquic-server
[[ -z $CIPHER ]] || options+=(--cipher "${CIPHER/#aes*/aes128}")
[[ ${OPTIONS:-} == *--wire* ]] || options+=(--wire "$(<WIRE)")
exec "${program[@]}" --listen "$(address)" --root "$WWW" --drain-timeout 0.1 \
    --cert "$CERTS/cert.pem" --key "$CERTS/priv.key" "${options[@]}"
