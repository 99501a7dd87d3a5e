#!/bin/sh
# Starts nothing, since there is no config yet. On an upgrade, a controller or a receiver that is running
# replaces its XDP program with no gap. The gateway would drop its clients, so restarting it is left
# to the operator.
set -e
if [ "$1" = configure ] && [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	systemctl try-restart ringlb.service ||
		echo "ringlb did not restart, and forwards as before: see journalctl -u ringlb" >&2
	systemctl try-reload-or-restart 'ringlb-receive@*.service' ||
		echo "ringlb receive runs as before: see journalctl -u 'ringlb-receive@*'" >&2
	if systemctl --quiet is-active 'ringlb-receive@*.service'; then
		systemctl restart ringlb-receive-watch.service ||
			echo "nothing watches the VIPs: see journalctl -u ringlb-receive-watch" >&2
	fi
fi
