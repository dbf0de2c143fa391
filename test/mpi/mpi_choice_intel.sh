#!/usr/bin/env bash
# The same choices on Intel MPI.
exec "$(dirname "$0")/mpi_choice.sh" intel
