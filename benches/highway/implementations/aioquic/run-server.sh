#!/usr/bin/env bash
# shellcheck source=benches/highway/implementations/common.sh
source ./common.sh
ciphers default
python=$(<.python)
# The paper's runner ends a server by the word in its command line.
ROLE=server ALPN=h3 exec "$python" aioquic_peer.py server
