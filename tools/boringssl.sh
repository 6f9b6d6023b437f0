#!/usr/bin/env bash
# Usage: boringssl.sh DIR
# Builds the BoringSSL that boring-sys carries, with its patches, into DIR. With BORING_BSSL_PATH=DIR
# every cargo profile and workspace then links that one build and saves minutes.
set -euo pipefail

destination=$1
echo "Building BoringSSL once, into $destination (a few minutes)"
# boring-sys wants an empty folder, and an interrupted build must not pass for a whole one.
rm -rf "$destination" "$destination.partial"
mkdir -p "$destination.partial"
build() {
    env -u BORING_BSSL_PATH BORING_BSSL_INSTALL_DIR="$destination.partial" \
        "${CARGO:-cargo}" "$@" --locked --release --package boring-sys
}
# Otherwise cargo may find the build script up to date and install nothing.
build clean --quiet
build build
mv "$destination.partial" "$destination"
