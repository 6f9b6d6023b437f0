#!/usr/bin/env bash
# Usage: unpack-sshd.sh DIR
# Unpacks OpenSSH's server for the tests. Installing it would start a service on this machine.
set -euo pipefail

[[ ! -x $1/usr/sbin/sshd ]] || exit 0
mkdir -p "$1"
cd "$1"
download() { apt-get -qq -o APT::Sandbox::User="$(id -un)" download openssh-server libwrap0; }
download || { apt-get -qq update && download; }
for package in libwrap0 openssh-server; do dpkg-deb --extract "$package"_*.deb .; done
rm ./*.deb
