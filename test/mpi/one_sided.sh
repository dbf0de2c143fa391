#!/usr/bin/env bash
# Our checks of MPI's one-sided calls pass on each link, and weft's RMA and atomics carry them.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

use_mpi "${1:-openmpi5}"
compile mpi_one_sided
# Open MPI would keep the windows that it allocates within a host in memory of its own.
export OMPI_MCA_osc=weft OMPI_MCA_btl=self

check() {
    local link=$1 ranks=$2
    mpi_job "$ranks" ./mpi_one_sided "${@:3}"
    expect_traffic "$ranks" "$link"
    expect_windows create allocate dynamic
}
in_each_setup check

if [[ $mpi == mpich5 ]]; then
    echo "With an endpoint for each window, on a shared transmit context:"
    use_link shm
    MPIR_CVAR_CH4_OFI_ENABLE_SHARED_CONTEXTS=1 mpi_job 2 ./mpi_one_sided
    expect_windows create allocate dynamic
fi
