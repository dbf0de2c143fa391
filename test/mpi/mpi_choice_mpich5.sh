#!/usr/bin/env bash
# The same choices on MPICH 5.
exec "$(dirname "$0")/mpi_choice.sh" mpich5
