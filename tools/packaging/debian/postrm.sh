#!/bin/sh
# A purge takes the saved state. Files in /etc/ringlb are the operator's own, and stay.
set -e
state=${DPKG_ROOT:-}/var/lib/ringlb
if [ "$1" = purge ] && [ -d "$state" ]; then
	# The folder itself may be a mount point.
	find "$state/" -mindepth 1 -delete
	rmdir "$state" 2>/dev/null || true
fi
if [ "$1" = purge ]; then
	rmdir "${DPKG_ROOT:-}/var/lib/ringlb-rings" 2>/dev/null || true
fi
if [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload
fi
