#!/usr/bin/env bash
# weft_stat tells the kinds of deadlock apart, though each MPI lays out its tags in its own way.
set -euo pipefail
. "$(dirname "$0")/../support/tools_lib.sh"

need pkill
isolate_on_loopback "$@" # so that it sees only these processes, and they end with the test

for library in openmpi4 openmpi5 mpich5 intel; do
    deadlock "$library" communicator 'the communicators do not match: .* waits for tag 7\b.* has sent tag 7\b'
    end_job
    deadlock "$library" ssend 'both sides may be in MPI_Ssend'
    end_job
    deadlock "$library" large 'a receive is missing: peer . \(rank .\) waits to send tag 7\b'
    end_job
done
