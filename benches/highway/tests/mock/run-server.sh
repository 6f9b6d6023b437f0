#!/usr/bin/env bash
# A plain TCP implementation with the habits of the paper's scripts: it cuts off WWW's last
# character, uses a path relative to its folder, and leaves the server running as its child.
[[ $TESTCASE == goodput && ${FAULT:-} != unsupported ]] || exit 127
[[ ${FAULT:-} != server-dies ]] || { echo "no <b>luck</b>"; exit 1; }
[[ -s ${CERTS}cert.pem && -s ${CERTS}priv.key ]] || exit 1
"$PYTHON" -I peer.py "${WWW::-1}" &
[[ -z ${MARKS:-} ]] || echo $! >"$MARKS/server.pid"
wait
