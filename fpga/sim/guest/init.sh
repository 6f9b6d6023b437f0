#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process: runs each line from the console, and reports its status.
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
depmod
modprobe virtio_pci
modprobe virtio_net
cd /tmp || exit
stty -echo
echo "@@ 0"
while read -r line; do
    eval "$line"
    printf '\n@@ %d\n' $?
done
