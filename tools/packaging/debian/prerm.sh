#!/bin/sh
# Forwarding outlives the controller, and without the binary nothing could end it.
set -e
[ "$1" = remove ] && [ -z "${DPKG_ROOT:-}" ] || exit 0
if [ -d /run/systemd/system ]; then
	systemctl stop ringlb.service ringlb-gateway.service 'ringlb-receive*.service'
	systemctl --quiet disable ringlb.service ringlb-gateway.service ringlb-receive@.service
fi
if [ -d /var/lib/ringlb ]; then
	ringlb detach --state-dir /var/lib/ringlb || echo "ringlb may still be forwarding" >&2
fi
if [ -d /var/lib/ringlb/receive ]; then
	ringlb receive --undo --state-dir /var/lib/ringlb || echo "ringlb may still hold VIPs" >&2
fi
