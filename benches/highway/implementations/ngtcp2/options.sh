# shellcheck shell=bash
# What ngtcp2's client and server have in common.
ciphers aes chacha20
options+=(--quiet)
only=--ciphers=NORMAL:-VERS-ALL:+VERS-TLS1.3:-CIPHER-ALL
case $CIPHER in
aes) options+=("$only:+AES-128-GCM") ;;
chacha20) options+=("$only:+CHACHA20-POLY1305") ;;
esac
[[ -z ${QLOGDIR:-} ]] || options+=("--qlog-dir=$QLOGDIR")
