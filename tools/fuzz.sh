#!/usr/bin/env bash
# Usage: fuzz.sh WORKSPACE SECONDS [TARGET...]
# Gives each libFuzzer target of a cargo-fuzz workspace SECONDS of processor time, and fails at the
# first finding. Named targets that the workspace lacks are skipped. Corpora, logs and findings are
# kept in target/fuzz/WORKSPACE/TARGET.
#   SANITIZER=address  builds with that sanitizer
#   FUZZ_FLAGS=...     adds libFuzzer options
set -euo pipefail

# Cargo runs rustc through this script, so that only the code under test is instrumented.
# Counting the simulator's branches would slow it down and reward inputs for nothing.
if [[ ${FUZZ_IS_WRAPPER:-} ]]; then
    case ${CARGO_PKG_NAME:-} in
    revquic | revquic-fs0rtt | revquic-h3 | octets)
        for option in level=4 inline-8bit-counters pc-table trace-compares; do
            set -- "$@" "-Cllvm-args=-sanitizer-coverage-$option"
        done
        set -- "$@" -Cpasses=sancov-module
        ;;
    esac
    exec "$@"
fi

cd "$(dirname "$0")/.."
if [[ $# -lt 2 || ! -d $1/fuzz_targets || ! $2 =~ ^[0-9]+$ ]]; then
    echo "Usage: fuzz.sh WORKSPACE SECONDS [TARGET...]" >&2
    exit 2
fi
workspace=${1%/} seconds=$((10#$2))
shift 2

targets=()
for source in "$workspace"/fuzz_targets/*.rs; do
    target=$(basename "$source" .rs)
    if [[ $# -eq 0 || " $* " == *" $target "* ]]; then targets+=("$target"); fi
done
if [[ ${#targets[@]} -eq 0 ]]; then
    echo "$workspace has none of these targets: $*"
    exit 0
fi

tools/need.sh cc:gcc c++:g++ cmake:cmake git:git libclang:libclang-dev ps:procps
host=$(rustc --print host-tuple)
build=target/fuzz/build${SANITIZER:+-$SANITIZER}
if [[ ${SANITIZER:-} ]]; then
    # Stable Rust ships the sanitizers, but hides the option.
    export RUSTC_BOOTSTRAP=1 RUSTFLAGS="${RUSTFLAGS:-} -Zsanitizer=$SANITIZER"
fi
# The dev profile keeps debug assertions and overflow checks on.
FUZZ_IS_WRAPPER=1 RUSTC_WRAPPER=$PWD/tools/fuzz.sh "${CARGO:-cargo}" build --locked \
    --manifest-path "$workspace/Cargo.toml" --target-dir "$build" --target "$host" \
    --config profile.dev.opt-level=2 --config 'profile.dev.debug="line-tables-only"' \
    "${targets[@]/#/--bin=}"

# Fails once the process is gone.
processor_seconds() {
    ps -o time= -p "$1" | awk -F '[-:]' '{ split("1 60 3600 86400", unit, " ")
        for (i = 0; i < NF; i++) sum += $(NF - i) * unit[i + 1]; print int(sum) }'
}

# Copies, since workspaces share target names and a later build would replace them.
for target in "${targets[@]}"; do
    mkdir -p "target/fuzz/$workspace/$target/corpus"
    install "$build/$host/debug/$target" "target/fuzz/$workspace/$target/fuzzer"
done

read -ra flags <<<"${FUZZ_FLAGS:-}"
trap 'jobs -p | xargs kill 2>/dev/null || true' EXIT
for target in "${targets[@]}"; do
    folder=target/fuzz/$workspace/$target
    "$folder/fuzzer" "$folder/corpus" "-artifact_prefix=$folder/" -print_final_stats=1 \
        -max_len=4096 -len_control=0 -timeout=60 ${flags[@]+"${flags[@]}"} >"$folder/log" 2>&1 &
    fuzzer=$! used=0
    # libFuzzer's own limit is in wall time, which means little on a busy machine.
    while sleep 1 && so_far=$(processor_seconds $fuzzer); do
        used=$so_far
        if ((used >= seconds)); then
            kill -USR1 $fuzzer 2>/dev/null || true
            break
        fi
    done
    if ! wait $fuzzer; then
        tail -n 60 "$folder/log" >&2
        echo "$workspace $target: FAILED after $used s. To replay: $folder/fuzzer INPUT" >&2
        exit 1
    fi
    runs=$(sed -n 's/^stat::number_of_executed_units: *//p' "$folder/log")
    edges=$(sed -n 's/.* cov: \([0-9]*\) .*/\1/p' "$folder/log" | tail -n 1)
    echo "$workspace $target: no finding in $used s of processor time, $runs runs, $edges edges"
done
