#!/usr/bin/env bash
# NetPIPE's integrity mode passes on each link.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

need NPopenmpi
use_mpi openmpi4

for link in shm tcp; do
    use_link $link
    mpi_job 2 NPopenmpi -i -n "$(sized 5 100)" -u "$(sized 2097152 33554432)"
    # NetPIPE reports on stderr.
    grep -q 'Integrity check passed' log || die "NetPIPE checked nothing"
    if grep 'Integrity check failed' log; then
        die "NetPIPE found damage"
    fi
    expect_traffic 2 $link
done
