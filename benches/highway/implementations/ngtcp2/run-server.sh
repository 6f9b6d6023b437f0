#!/usr/bin/env bash
# shellcheck source=benches/highway/implementations/common.sh
source ./common.sh
# shellcheck source=benches/highway/implementations/ngtcp2/options.sh
source ./options.sh
use gtlsserver
exec "${program[@]}" "${options[@]}" --htdocs="$WWW" "$IP" "$PORT" "$CERTS/priv.key" "$CERTS/cert.pem"
