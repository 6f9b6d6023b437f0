#!/usr/bin/env bash
# Usage: kernel.sh headers|image DIR
# Unpacks the headers or the image of Debian's cloud kernel into DIR. Nothing is installed.
#   headers: DIR/build is what `make -C` needs to build a module.
#   image:   DIR/vmlinuz and DIR/modules, for the headers that are in DIR already, and DIR/busybox.
set -euo pipefail

what=$1
mkdir -p "$2"
cd "$2"

dependencies() {
    apt-cache depends --important "$1" | awk -v wanted="$2" '$1 ~ /Depends:/ && $2 ~ wanted { print $2 }'
}

unpack() {
    rm -f ./*.deb
    apt-get -qq -o APT::Sandbox::User="$(id -un)" -o Acquire::Retries=3 download "$@"
    for package in ./*.deb; do
        dpkg-deb --extract "$package" root
    done
    rm ./*.deb
}

if [[ $what == headers ]]; then
    # Debian replaces its kernel often, so old lists name packages that are gone.
    [[ $(id -u) -ne 0 ]] || apt-get -qq update || true
    headers=$(dependencies linux-headers-cloud-amd64 '^linux-headers-' || true)
    if [[ -z $headers ]]; then
        echo "apt does not know linux-headers-cloud-amd64. This needs Debian on x86-64, after" \
            "\`apt-get update\`. To build the driver for another kernel, set KERNEL_BUILD." >&2
        exit 1
    fi
    rm -rf root build vmlinuz
    mapfile -t parts < <(dependencies "$headers" '^linux-(headers|kbuild)-')
    unpack "$headers" "${parts[@]}"
    # Its Makefile names the common headers by their installed path.
    sed -i "s| /usr/src/| $PWD/root/usr/src/|" "root/usr/src/$headers/Makefile"
    ln -s "root/usr/src/$headers" build
else
    headers=$(readlink build)
    release=${headers##*/linux-headers-}
    unpack "linux-image-$release" busybox-static
    ln -sfn "$(find root -type d -path "*/modules/$release")" modules
    cp "$(find root -type f -name busybox -path '*/bin/*')" busybox
    cp "root/boot/vmlinuz-$release" vmlinuz
fi
