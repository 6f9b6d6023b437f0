#!/usr/bin/env bash
# shellcheck source=benches/highway/implementations/common.sh
source ./common.sh
# shellcheck source=benches/highway/implementations/ngtcp2/options.sh
source ./options.sh
use gtlsclient
authority=${REQUESTS#https://}
authority=${authority%%/*}
host=${authority%:*}
timed "${program[@]}" "${options[@]}" --exit-on-all-streams-close --download="$DOWNLOADS" \
    "${host//[][]/}" "${authority##*:}" "$REQUESTS"
