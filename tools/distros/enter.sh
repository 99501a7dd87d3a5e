#!/bin/sh
# Usage: enter.sh ROOT COMMAND...
# Runs a command with a folder as its root, and with mounts and processes that end when it does.
# A chroot would not do: a lab's hosts would leave it as they enter their own mount namespaces.
set -eu

# shellcheck disable=SC2016 # for the inner shell
exec unshare --mount --pid --fork --kill-child sh -ec '
	mount --bind "$0" "$0"
	cd "$0"
	mount -t proc proc proc
	mount --rbind /sys sys
	mount --rbind /dev dev
	cp /etc/hosts /etc/resolv.conf etc/
	pivot_root . mnt
	umount --lazy /mnt
	env -i PATH=/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8 CI="${CI-}" \
		${http_proxy:+"http_proxy=$http_proxy"} "$@"' "$@"
