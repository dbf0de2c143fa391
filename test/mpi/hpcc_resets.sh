#!/usr/bin/env bash
# HPC Challenge succeeds on TCP while its connections are reset at least 100 times.
set -euo pipefail
. "$(dirname "$0")/hpcc_lib.sh"

need hpcc ss
use_mpi "${1:-openmpi4}"
isolate "$mpi"

# The ports tell weft's connections from the launcher's, which would not survive a reset.
first_port=20000 last_port=20003
export FI_WEFT_IFACE=lo FI_WEFT_PORTS=$first_port-$last_port
use_link tcp

# Aborts the client and the server ends by turns, and lists each connection that it hit.
keep_resetting() {
    local end
    until [[ -e finished ]]; do
        for end in dport sport; do
            ss -HtnK state established "$end >= :$first_port and $end <= :$last_port" >>aborted
            # Resets slow the job down, so only a soak keeps up the pace once it has had plenty.
            if (($(wc -l <aborted) < 300)); then sleep 0.01; else sleep "$(sized 0.2 0.01)"; fi
        done
    done
}

keep_resetting &
hpcc_job
touch finished
wait $!
# Where the kernel cannot abort sockets, ss passes over them in silence.
[[ -s aborted ]] || lacking "ss reset nothing: the kernel needs CONFIG_INET_DIAG_DESTROY"
expect_traffic 4 tcp

# Both ends count a resumption.
read -r _ _ reconnects < <("$util/scripts/traffic.sh" reconnects <log | grep '^tcp ')
echo "$(wc -l <aborted) connections were reset, and $((reconnects / 2)) resumed"
((reconnects / 2 >= 100)) || die "fewer than 100 connections were resumed"
