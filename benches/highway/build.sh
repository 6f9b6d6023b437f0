#!/usr/bin/env bash
# Usage: build.sh PART[:BUILD]...    (through `make highway-build`, which provides BoringSSL)
# Builds what experiments need into target/highway. An implementation's folder there is complete,
# so it can be copied to another machine or to the Highway paper's runner.
set -euo pipefail
cd "$(dirname "$0")/../.."
PATH=$PATH:/usr/sbin:/sbin

here=benches/highway
built=target/highway
cargo=${CARGO:-cargo}
programs=(--manifest-path "$here/programs/Cargo.toml")

# compile BUILD OPTION...: runs cargo build, and sets `output` to where the programs are.
compile() {
    local build=$1 command=("$cargo" build --locked --target-dir target "${@:2}") host
    case $build in
    debug) output=target/debug && "${command[@]}" ;;
    release | qlog) output=target/release && "${command[@]}" --release ;;
    native)
        # With --target, the flag leaves build scripts and the ordinary build alone.
        host=$("$cargo" -vV | sed -n 's/^host: //p')
        output=target/$host/release
        RUSTFLAGS="-C target-cpu=native" "${command[@]}" --release --target "$host"
        ;;
    *) echo "there is no build called $build" >&2 && exit 1 ;;
    esac
}

# stage SOURCE VERSION PROGRAM...: fills the folder of the implementation $name.
stage() {
    folder=$built/implementations/$name
    mkdir -p "$folder/bin/$build"
    cp "$here"/implementations/{common,setup-env}.sh "$folder"
    cp "$here/implementations/$1"/* "$folder"
    echo "$2" >"$folder/VERSION"
    [[ $# -eq 2 ]] || cp --remove-destination "${@:3}" "$folder/bin/$build"
}

locked_version() {
    sed -n "/^name = \"$2\"/{n;s/.*\"\(.*\)\"/$2 \1/p;}" "$1/Cargo.lock"
}

revquic() {
    local apps=(--package revquic-apps --bin revquic-client --bin revquic-server) wire=${name#revquic-}
    case $build in
    debug) compile debug --workspace --all-features --bins ;; # the tests' build
    qlog) compile qlog "${apps[@]}" --features qlog ;;
    *) compile "$build" "${apps[@]}" ;;
    esac
    stage revquic "$(locked_version . revquic)" "$output"/revquic-{client,server}
    echo "${wire/#revquic/auto}" >"$folder/WIRE"
}

# debian PROGRAM...: stages programs of Debian 13 with their loader and libraries.
debian() {
    local root=target/peers/debian loaders program library
    loaders=("$root"/usr/lib/*-linux-gnu/ld-linux*)
    stage "$name" "" "${@/#/$root/usr/}"
    mkdir -p "$folder/lib"
    cp --update "${loaders[0]}" "$folder/lib/loader"
    for program in "$@"; do
        "${loaders[0]}" --library-path "${loaders[0]%/*}" --list "$root/usr/$program" |
            awk '$2 == "=>" && $1 !~ /\// { print $3 }' |
            while read -r library; do cp --update "$library" "$folder/lib"; done
    done
}

# Fat LTO differs only in the last step, so the two builds share their libraries, with `make bench` too.
criterion() {
    local lto=$1 program
    program=$("$cargo" rustc --locked --manifest-path benches/Cargo.toml --release \
        --features peers --bench scenarios --message-format json-render-diagnostics -- -C "lto=$lto" |
        sed -n 's/.*"executable":"\([^"]*scenarios-[^"]*\)".*/\1/p')
    mkdir -p "$built/criterion"
    cp --remove-destination "$program" "$built/criterion/$lto"
    for crate in revquic quiche quiceh; do locked_version benches $crate; done |
        paste -sd, >"$built/criterion/VERSION"
}

for part in "$@"; do
    name=${part%%:*}
    build=release
    [[ $part != *:* ]] || build=${part#*:}
    case $name:$build in
    tools:*)
        tools/need.sh ip:iproute2 ethtool:ethtool nsenter:util-linux
        compile debug "${programs[@]}" --package highway-relay --package highway-preload
        mkdir -p "$built/tools"
        cp --remove-destination "$output"/{highway-relay,libhighway_preload.so} "$built/tools"
        ;;
    perf:*) tools/need.sh perf:linux-perf ;;
    capture:*) tools/need.sh tcpdump:tcpdump ;;
    criterion:thin | criterion:fat) criterion "$build" ;;
    revquic:* | revquic-v[12]:* | revquic-reverso:*) revquic ;;
    quiche:* | quinn:*)
        compile "$build" "${programs[@]}" --package "$name-peer"
        stage "$name" "$(locked_version "$here/programs" "$name")" "$output/$name-peer"
        ;;
    quic-go:release)
        make --no-print-directory --silent target/peers/bin/quic-go
        version=$(grep -o 'quic-go/quic-go v[0-9.]*' interop/peers/quic-go/go.mod)
        stage quic-go "${version#*/}" target/peers/bin/quic-go
        ;;
    aioquic:release)
        stage aioquic "$(sed -n 's/^aioquic==/aioquic /p' interop/requirements.txt)"
        cp interop/peers/aioquic_peer.py "$folder"
        ;;
    ngtcp2:release)
        make --no-print-directory --silent peers-debian
        debian bin/gtlsclient sbin/gtlsserver
        version=$(zcat target/peers/debian/usr/share/doc/ngtcp2-client/changelog.Debian.gz | sed -n 1p)
        echo "${version%)*})" >"$folder/VERSION"
        ;;
    tcp-tls:release)
        make --no-print-directory --silent peers-debian
        debian bin/curl sbin/nginx
        { target/peers/bin/nginx -v 2>&1 && target/peers/bin/curl --version | sed -n '1s/ (.*//p'; } |
            paste -sd, >"$folder/VERSION"
        ;;
    *) echo "$0: cannot build $part" >&2 && exit 1 ;;
    esac
done
