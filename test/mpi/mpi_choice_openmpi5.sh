#!/usr/bin/env bash
# The same choices on Open MPI 5.
exec "$(dirname "$0")/mpi_choice.sh" openmpi5
