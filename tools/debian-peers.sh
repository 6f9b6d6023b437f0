#!/usr/bin/env bash
# Usage: debian-peers.sh DIR
# Puts ngtcp2's client and server, curl and nginx from Debian 13 into DIR/bin. Older builds lack
# HTTP/3 or QUIC v2. They are unpacked with their libraries and run by their own loader, so nothing
# is installed and no root is needed. The mirror is that of this system's apt, or DEBIAN_MIRROR.
set -euo pipefail

peers=$(realpath -m "$1")
root=$peers/debian
state=$peers/apt
keyring=/usr/share/keyrings/debian-archive-keyring.gpg

# shellcheck disable=SC2016  # apt expands this format
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' |
    grep -m1 '/debian/$' || true)}
if [[ -z $mirror || ! -r $keyring ]]; then
    echo "These peers come from Debian: install apt and debian-archive-keyring, and" \
        "set DEBIAN_MIRROR to the address of a Debian mirror." >&2
    exit 1
fi

rm -rf "$root" "$state"
mkdir -p "$root" "$peers/bin" "$state"/{lists/partial,archives/partial,empty}
echo "deb [signed-by=$keyring] $mirror trixie main" >"$state/sources.list"
: >"$state/status"

private_apt() {
    apt-get -qq -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts="$state/empty" \
        -o Dir::Etc::PreferencesParts="$state/empty" -o Dir::State="$state" \
        -o Dir::State::Status="$state/status" -o Dir::Cache="$state" -o Dir::Cache::Archives=archives \
        -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)" -o Acquire::Retries=3 "$@"
}
private_apt update --error-on=any
private_apt install --yes --download-only --no-install-recommends ngtcp2-client ngtcp2-server curl nginx
for package in "$state"/archives/*.deb; do
    dpkg-deb --extract "$package" "$root"
done
rm -rf "$state"

loaders=("$root"/usr/lib/*-linux-gnu/ld-linux*)
for program in bin/gtlsclient sbin/gtlsserver bin/curl sbin/nginx; do
    wrapper=$peers/bin/${program#*/}
    printf '#!/usr/bin/env bash\nexec %q --library-path %q %q "$@"\n' \
        "${loaders[0]}" "$(dirname "${loaders[0]}")" "$root/usr/$program" >"$wrapper"
    chmod +x "$wrapper"
done
