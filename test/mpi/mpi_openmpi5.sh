#!/usr/bin/env bash
# The same MPI checks on Open MPI 5 and libfabric 2.6.
exec "$(dirname "$0")/mpi.sh" openmpi5
