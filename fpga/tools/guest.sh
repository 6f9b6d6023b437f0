#!/usr/bin/env bash
# Usage: guest.sh KERNEL_DIR OUTPUT FILE...
# Makes the guest's initramfs. Each FILE is a module or a program, which brings its libraries.
set -euo pipefail

kernel=$1 output=$2
shift 2
root=$output.root
modules=$root/lib/modules/$(basename "$(readlink "$kernel/modules")")
rm -rf "$root"
mkdir -p "$root"/{bin,dev,proc,sys,tmp} "$modules"
install "$(dirname "$0")/../sim/guest/init.sh" "$root/init"
install "$kernel/busybox" "$root/bin"
find "$kernel/modules/" \( -name 'virtio*.ko*' -o -name '*failover.ko*' \) -exec cp -t "$modules" {} +

for file; do
    if [[ $file == *.ko ]]; then
        cp "$file" "$root"
    else
        strip -o "$root/bin/${file##*/}" "$file"
        ldd "$file" | grep -o '/[^ ]*' | xargs cp --dereference --parents -t "$root"
    fi
done
(cd "$root" && find . | cpio --quiet --create --format=newc --owner=0:0) >"$output"
rm -rf "$root"
