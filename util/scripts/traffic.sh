#!/usr/bin/env bash
# Adds up, for each link, the counters that weft's endpoints log at FI_LOG_LEVEL=info.
# Prints "LINK ENDPOINTS SUM..." for each link that was used.
#
# Usage: util/scripts/traffic.sh COUNTER... <LOG
set -euo pipefail

awk -v wanted="$*" '
    match($0, /endpoint [0-9a-f]+ link [a-z]+: /) {
        $0 = substr($0, RSTART)
        link = substr($4, 1, length($4) - 1)
        endpoints[link]++
        for (i = 5; i <= NF; i++) {
            split($i, pair, "=")
            sum[link, pair[1]] += pair[2]
        }
    }
    END {
        count = split(wanted, counters)
        for (link in endpoints) {
            printf "%s %d", link, endpoints[link]
            for (i = 1; i <= count; i++) {
                if (!((link, counters[i]) in sum)) {
                    print "traffic.sh: the log has no counter " counters[i] >"/dev/stderr"
                    exit 1
                }
                printf " %.0f", sum[link, counters[i]]
            }
            print ""
        }
    }' | sort
