#!/usr/bin/env bash
# Usage: build.sh CRATE OUT
# Builds the plugins of a crate or workspace into the folder OUT. Gets Rust's WebAssembly target
# from rustup if it is missing, or else a whole toolchain from conda-forge.
set -euo pipefail

target=wasm32-unknown-unknown
cache=$(cd "$(dirname "$0")/../.." && pwd)/target
conda_rust=1.96.0
cargo=${CARGO:-cargo}

has_target() {
    [[ -d $(rustc --print target-libdir --target $target) ]]
}

if ! has_target; then
    if [[ ! -e $cache/wasm-rust/ready ]] && ! rustup target add $target; then
        command -v micromamba >/dev/null || {
            echo "Please install Rust's $target target, or micromamba." >&2
            exit 1
        }
        echo "Getting Rust $conda_rust from conda-forge instead"
        rm -rf "$cache/wasm-rust"
        micromamba create --quiet --yes --prefix "$cache/wasm-rust" --channel conda-forge --no-deps \
            "rust=$conda_rust" "rust-std-$(rustc --print host-tuple)=$conda_rust" "rust-std-$target=$conda_rust"
        touch "$cache/wasm-rust/ready"
    fi
    if ! has_target; then
        export PATH=$cache/wasm-rust/bin:$PATH
        cargo=cargo
    fi
fi

# The default stack of 1 MiB would be most of a plugin's memory. `pluginop-wasm` does not say
# which module its imports come from.
export RUSTFLAGS='-C link-arg=-zstack-size=32768 -C link-arg=--allow-undefined'
mkdir -p "$2"
"$cargo" build --release --target $target --manifest-path "$1/Cargo.toml" --target-dir "$cache/wasm" \
    --message-format json-render-diagnostics | grep -o '"[^"]*\.wasm"' | tr -d '"' |
    while read -r module; do
        cp "$module" "$2/"
        echo "$2/${module##*/}"
    done
