#!/usr/bin/env bash
# weft_stat names the ranks of another host, and finds in the joined reports what neither host can
# tell alone. The hosts are namespaces, joined by a veth pair.
set -euo pipefail
. "$(dirname "$0")/../support/tools_lib.sh"

need pgrep pkill
use_mpi openmpi4
isolate "$@"

first=198.51.100.1 second=198.51.100.2
hostname first
add_host second $first $second
compile mpi_deadlock

# ranks_on NAMESPACE_FILE: the hosts share their processes, which real ones would not.
ranks_on() {
    local pid
    for pid in $(pgrep -x mpi_deadlock); do
        if [[ /proc/$pid/ns/uts -ef $1 ]]; then echo "$pid"; fi
    done | paste -sd ,
}

joined_view_shows() {
    weft_stat --waiting --json "$(ranks_on /proc/self/ns/uts)" >first.json &&
        weft_stat --waiting --json "$(ranks_on "$WEFT_HOSTS/$second.uts")" >second.json &&
        weft_stat --join first.json second.json >out && grep -E "If it is stuck, $1" out
}

# stuck MISTAKE PATTERN: with rank 0 here, and two more on the second host.
stuck() {
    heading "A job on two hosts that is deadlocked: $1"
    "$util/mpi.sh" "$mpi" run --bind-to none --mca mpi_yield_when_idle 1 --host $first:1,$second:2 \
        -np 3 ./mpi_deadlock "$1" &>job.log &
    eventually joined_view_shows "$2"
}

stuck receive '3 processes of mpi_deadlock wait for each other in a cycle'
says '^  rank 0 on first .*, in a receive with tag 7, waits for rank 1 on second '
says '^  rank 2 on second .*, in a receive with tag 7, waits for rank 0 on first '
exits 0 weft_stat --join second.json
says 'mpi_deadlock waits for .*, which is not in this view'
! grep cycle out || die "a cycle is named through a rank that has not been read"
end_job

stuck barriers 'the collectives of mpi_deadlock do not match'
says "^  rank 0 on first .* is in (weft's barrier|the join .*) on MPI_COMM_WORLD\$"
says "^  ranks 1-2 are in (weft's barrier|the join .*) on communicator 3\$"
exits 0 weft_stat --waiting "$(ranks_on /proc/self/ns/uts)"
# A rank that has connected first gives its host's name. For another, Open MPI gives that of --host.
says " receive +from rank [12] on (second|$second) "
exits 0 jq . second.json
json_shows '[.endpoints[].peers[] | select(.link == "tcp") | [.rank, .host, .pid]] | unique == [[0, "first", null]]'
end_job
