#!/usr/bin/env bash
# shellcheck source=benches/highway/implementations/common.sh
source ./common.sh
ciphers default
ROLE=client ALPN=h3 timed "$(<.python)" aioquic_peer.py
