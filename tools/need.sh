#!/usr/bin/env bash
# Usage: need.sh NAME:PACKAGE...
# Makes sure that each NAME (a command, or a thing that `present` knows) is on this system.
# Missing ones are installed from their Debian packages, or named when that is not possible.
set -euo pipefail

present() {
    case $1 in
    libclang)
        local folder
        for folder in "${LIBCLANG_PATH:-/usr/lib}" /usr/lib{,64,/*-linux-gnu,/llvm*/lib} \
            /Library/Developer/CommandLineTools/usr/lib; do
            compgen -G "$folder/libclang.*" >/dev/null && return 0
        done
        return 1
        ;;
    venv) python3 -c 'import ensurepip, venv' 2>/dev/null ;;
    *) command -v "$1" >/dev/null ;;
    esac
}

missing=()
for item in "$@"; do
    present "${item%%:*}" || missing+=("${item#*:}")
done
[[ ${#missing[@]} -gt 0 ]] || exit 0

give_up() {
    echo "Please install these (Debian names) and try again: ${missing[*]}" >&2
    exit 1
}

command -v apt-get >/dev/null || give_up
apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
if [[ $(id -u) -ne 0 ]]; then
    command -v sudo >/dev/null || give_up
    # sudo may ask for a password only where someone can type it.
    if [[ -t 0 ]]; then apt=(sudo "${apt[@]}"); else apt=(sudo -n "${apt[@]}"); fi
fi
echo "Installing ${missing[*]}"
# One broken third-party source must not stop the install.
"${apt[@]}" update || true
"${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >/dev/null || give_up
