#!/usr/bin/env bash
# HPC Challenge and our MPI checks succeed with two ranks on each of two hosts, so that every
# endpoint uses shm and tcp at once. The hosts are namespaces, joined by a veth pair.
set -euo pipefail
. "$(dirname "$0")/hpcc_lib.sh"

need hpcc
use_mpi "${1:-openmpi4}"
isolate "$mpi"

first=198.51.100.1 second=198.51.100.2
hosts=$first:2,$second:2
add_host second $first $second

use_link shm
hpcc_job
expect_traffic 4 shm tcp

compile mpi_checks
mpi_job 4 ./mpi_checks
expect_traffic 4 shm tcp

compile mpi_one_sided
mpi_job 4 ./mpi_one_sided --threads
expect_traffic 4 shm tcp
expect_windows create allocate dynamic
