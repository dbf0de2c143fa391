#!/usr/bin/env bash
# Our own MPI checks pass on each link, with and without MPI_THREAD_MULTIPLE.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

use_mpi "${1:-openmpi4}"
compile mpi_checks

check() {
    local link=$1 ranks=$2
    mpi_job "$ranks" ./mpi_checks "${@:3}"
    expect_traffic "$ranks" "$link"
}
in_each_setup check

echo "Without the plugin, the job must fail, even where conda's activation has chosen tcp:"
rm log
if FI_PROVIDER=tcp FI_PROVIDER_PATH=$scratch "$util/mpi.sh" "$mpi" run -np 2 ./mpi_checks 2>&1 |
    tee out; then
    die "the job ran without weft"
fi
grep -qiE 'pml|OFI.*(getinfo|provider)' out || die "the job failed, but not for want of a transport"
