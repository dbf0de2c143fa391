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

keep_resetting $first_port $last_port &
hpcc_job
expect_resets $! 100
expect_traffic 4 tcp
