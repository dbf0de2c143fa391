#!/usr/bin/env bash
# The same MPI checks on MPICH 5 and libfabric 2.6.
exec "$(dirname "$0")/mpi.sh" mpich5
