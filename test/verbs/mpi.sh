#!/usr/bin/env bash
# Our own MPI checks pass on verbs, under Open MPI.
#
# Usage: test/verbs/mpi.sh openmpi4|openmpi5 PROGRAM RANKS [OPTION...]
set -euo pipefail
. "$(dirname "$0")/lib.sh"

program=$2 ranks=$3
use_mpi "$1"
compile "$program"

# The launcher stays on loopback, and Open MPI's own transports keep off the adapters.
rank=(env "FI_WEFT_IFACE=${FI_WEFT_IFACE:-}" "./$program" "${@:4}")
export FI_WEFT_IFACE=lo OMPI_MCA_btl=self

on_adapters "$ranks" mpi_job "$ranks" "${rank[@]}"
# On one host, the windows that Open MPI allocates avoid weft.
[[ $program != mpi_one_sided ]] || expect_windows create dynamic
