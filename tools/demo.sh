#!/usr/bin/env bash
# Usage: demo.sh BINARY_DIR [MEBIBYTES]
# Downloads a generated file over loopback in both wire formats and compares it with the original.
set -euo pipefail

binaries=$1
mebibytes=${2:-256}
work=$(mktemp -d)
server=
trap '[[ -z $server ]] || kill "$server" 2>/dev/null || true; wait; rm -rf "$work"' EXIT

mkdir "$work/www"
head -c $((mebibytes * 1024 * 1024)) /dev/urandom >"$work/www/file"

"$binaries/revquic-server" --listen 127.0.0.1:0 --root "$work/www" >"$work/server.log" 2>&1 &
server=$!
# The server prints its address, then a client command that trusts its self-signed certificate.
for _ in $(seq 100); do
    grep -qs -e --cacert "$work/server.log" && break
    sleep 0.1
done
address=$(sed -n 's/^listening on //p' "$work/server.log")
certificate=$(sed -n "s/.*--cacert '\{0,1\}\([^']*[^' ]\)'\{0,1\} https:.*/\1/p" "$work/server.log")
if [[ -z $address || -z $certificate ]]; then
    echo "The server did not start:" >&2
    cat "$work/server.log" >&2
    exit 1
fi

figure() { sed -n "s/.*\"$1\": *\([0-9.e+-]*\).*/\1/p" "$work/stats.json"; }

echo "Downloading $mebibytes MiB over HTTP/3 from $address"
printf '%-8s %14s %11s  %s\n' wire goodput 'not copied' file
for wire in v1 reverso; do
    "$binaries/revquic-client" "https://$address/file" --cacert "$certificate" --wire "$wire" \
        -s -o "$work/copy" --stats "$work/stats.json"
    cmp "$work/www/file" "$work/copy"
    rm "$work/copy"
    LC_ALL=C awk -v wire="$wire" -v bytes="$(figure stream_bytes)" -v copied="$(figure copied_bytes)" \
        -v seconds="$(figure seconds)" 'BEGIN {
            printf "%-8s %7.2f Gbit/s %10.2f%%  intact\n", wire, bytes * 8 / seconds / 1e9, 100 * (1 - copied / bytes)
        }'
done
