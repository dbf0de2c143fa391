#!/usr/bin/env bash
# Open MPI 5 moves device buffers through weft, and still gets them there when weft offers none.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

driver_path=${LD_LIBRARY_PATH:-}
export OMPI_MCA_opal_cuda_support=1 OMPI_MCA_accelerator=cuda,null

# device_job MPI: the launcher gives its ranks a library path of its own.
device_job() {
    use_mpi "$1"
    compile mpi_devices
    mpi_job 2 env "LD_LIBRARY_PATH=$cache/openmpi5/lib:$driver_path" ./mpi_devices
    says '^[0-9]+ checks passed'
}

# The host's memory would otherwise count as a single copy too.
export FI_WEFT_SINGLE_COPY=off
WEFT_TEST_WINDOWS=1 device_job openmpi5
says ' link shm: .*single_copy_bytes=[1-9]'
WEFT_TEST_WINDOWS=1 FI_WEFT_LINKS=tcp device_job openmpi5
WEFT_TEST_WINDOWS=1 device_job openmpi5-mtl
says ' link shm: .*single_copy_bytes=[1-9]'
FI_HMEM=system device_job openmpi5
! grep -q 'single_copy_bytes=[1-9]' log || die "weft has used a device that it was not to offer"
