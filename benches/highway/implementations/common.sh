# shellcheck shell=bash
# Shared by the run scripts, which start in their own folder. build.sh copies it there.
set -euo pipefail

unsupported() {
    echo "$1 is not supported" >&2
    exit 127
}
[[ ${TESTCASE:-} == goodput ]] || unsupported "the test case ${TESTCASE:-}"

# shellcheck disable=SC2034  # for the run scripts
read -ra options <<<"${OPTIONS:-}"
export CIPHER=${CIPHER:-}

# ciphers NAME...: the values of CIPHER that this implementation can honour.
ciphers() {
    [[ -z $CIPHER || " $* " == *" $CIPHER "* ]] || unsupported "CIPHER=$CIPHER"
    if [[ $CIPHER == aes-software ]]; then
        [[ $HOSTTYPE == x86_64 ]] || unsupported "CIPHER=$CIPHER on $HOSTTYPE"
        # Hides AES-NI and PCLMULQDQ, and their vector forms, from BoringSSL and OpenSSL.
        export OPENSSL_ia32cap='~0x200000200000000:~0x60000000000'
    fi
}

# use NAME: sets `program` to the command for it. The shell's own status for a missing program is
# 127, which would pass for "not supported".
use() {
    program=("bin/${BUILD:-release}/$1")
    if [[ ! -x ${program[0]} ]]; then
        echo "$PWD/${program[0]} is not built" >&2
        exit 1
    fi
    if [[ -e lib/loader ]]; then program=(lib/loader --library-path lib "${program[0]}"); fi
}

# timed COMMAND...: runs the client and writes time.json.
timed() {
    local start=${EPOCHREALTIME//[!0-9]/}
    "$@" || exit 1
    echo "{\"start\": ${start}000, \"end\": ${EPOCHREALTIME//[!0-9]/}000}" >"$LOGS/time.json"
}

# Prints where the server listens.
address() {
    if [[ $IP == *:* ]]; then echo "[$IP]:$PORT"; else echo "$IP:$PORT"; fi
}
