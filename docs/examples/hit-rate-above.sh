#!/bin/sh
# Usage: hit-rate-above.sh PERCENT [LOG [REQUESTS]]
# A guard for `ringlb apply --over`. It fails unless more than PERCENT of the last REQUESTS in the
# log of nginx-router.conf were hits. An empty or unreadable log fails too.
least=${1:?give the lowest hit rate, in percent}
log=${2:-/var/log/nginx/tier.log} requests=${3:-10000}
[ -r "$log" ] || { echo "cannot read $log"; exit 1; }

# Just after the log is rotated, most of them are in the old file.
tail -q -n "$requests" "$log.1" "$log" 2>/dev/null | tail -n "$requests" | awk -v least="$least" '
	$1 == "HIT" { hits++ }
	END {
		if (!NR) { print "there are no requests to judge"; exit 1 }
		printf "the hit rate is %.1f%%\n", 100 * hits / NR
		exit 100 * hits / NR <= least + 0
	}'
