#!/usr/bin/env bash
# HPC Challenge succeeds on each link.
set -euo pipefail
. "$(dirname "$0")/hpcc_lib.sh"

need hpcc
use_mpi "${1:-openmpi4}"

for link in shm tcp; do
    use_link $link
    hpcc_job
    expect_traffic 4 $link
done
