#!/bin/sh
# Usage: hit-rate-above.sh PERCENT [LOG [REQUESTS]]
# A guard for `ringlb apply --over`. It fails unless more than PERCENT of the last REQUESTS in the
# log of nginx-router.conf were hits. An empty or unreadable log fails too.
least=${1:?give the lowest hit rate, in percent}
tail -n "${3:-10000}" "${2:-/var/log/nginx/tier.log}" | awk -v least="$least" '
	$1 == "HIT" { hits++ }
	END {
		if (!NR) { print "there are no requests to judge"; exit 1 }
		printf "the hit rate is %.1f%%\n", 100 * hits / NR
		exit 100 * hits / NR <= least + 0
	}'
