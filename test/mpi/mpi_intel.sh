#!/usr/bin/env bash
# The same MPI checks on Intel MPI and the libfabric that it brings.
exec "$(dirname "$0")/mpi.sh" intel
