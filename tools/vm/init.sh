#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. Its root is the host's, with changes kept in memory.
set -e
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
mkdir /sys
mount -t sysfs sys /sys
# A lab binds the NICs that it uses. The devices before them are the console and the shared folders.
echo 0 >/sys/bus/pci/drivers_autoprobe
for module in /modules/*; do
	insmod "$module"
done
for device in /sys/bus/pci/devices/0000:00:0[1-7].0; do
	basename "$device" >/sys/bus/pci/drivers_probe
done

share=trans=virtio,version=9p2000.L,msize=512000
mkdir -p /host /changes /root
mount -t 9p -o "$share,ro,cache=loose" host /host
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /root

mount -t proc proc /root/proc
mount -t sysfs sys /root/sys
mount -t bpf bpf /root/sys/fs/bpf
mount -t devtmpfs dev /root/dev
mkdir /dev/pts /dev/shm
mount -t devpts devpts /root/dev/pts
mount -t tmpfs shm /root/dev/shm
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
mount -t tmpfs run /root/run
mkdir /root/run/job
mount -t 9p -o "$share" job /root/run/job
ip link set lo up
exec switch_root /root /bin/sh /run/job/script
