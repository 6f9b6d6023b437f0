#!/usr/bin/env bash
# For implementations that bring all they need: checks that this host can load the programs.
set -euo pipefail

for program in bin/*/*; do
    loader=(ldd)
    if [[ -e lib/loader ]]; then loader=(lib/loader --library-path lib --list); fi
    if "${loader[@]}" "$program" 2>&1 | grep -E 'not found|error' >&2; then exit 1; fi
done
