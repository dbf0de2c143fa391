# shellcheck shell=bash
# What the jobs on verbs share. suite.sh runs them, with FI_WEFT_IFACE as it is meant for weft.

. "$(dirname "${BASH_SOURCE[0]}")/../support/lib.sh"

use_link verbs

on_soft_roce() {
    in_guest && [[ -d /sys/class/infiniband/rxe0 ]]
}

# Only soft-RoCE is sure to count what it sends to its own host, so elsewhere this prints 0.
packets_sent() {
    on_soft_roce || { echo 0 && return; }
    cat /sys/class/infiniband/*/ports/*/hw_counters/sent_pkts | awk '{ n += $1 } END { print n }'
}

# on_adapters ENDPOINTS COMMAND...: runs a job, and checks that verbs alone carried it, and that the
# devices sent enough packets to hold its payload. Truncated messages may leave some of that unsent.
on_adapters() {
    local before packets bytes largest_packet=4096
    before=$(packets_sent)
    "${@:2}"
    packets=$(($(packets_sent) - before))
    expect_traffic "$1" verbs
    on_soft_roce || return 0
    bytes=$("$util/scripts/traffic.sh" bytes_sent rma_bytes <log |
        awk '$1 == "verbs" { printf "%.0f", $3 + $4 }')
    echo "the devices sent $packets packets for $bytes bytes"
    ((bytes > 0 && packets * largest_packet >= bytes * 9 / 10)) || die "that is too few packets"
}
