#!/usr/bin/env bash
# Our own MPI checks pass on each link, with and without MPI_THREAD_MULTIPLE.
set -euo pipefail
. "$(dirname "$0")/lib.sh"

use_mpi "${1:-openmpi4}"
"$util/mpi.sh" "$mpi" compile -Wall -Wextra -Werror -o mpi_checks "$top/test/mpi/mpi_checks.cc"
read -ra options <<<"$(sized '' --large)"

for link in shm tcp; do
    use_link $link
    mpi_job 4 ./mpi_checks "${options[@]}"
    expect_traffic 4 $link
    mpi_job 2 ./mpi_checks "${options[@]}" --threads
    expect_traffic 2 $link
done

echo "Without the plugin, the job must fail and not fall back:"
rm log
if FI_PROVIDER_PATH=$scratch "$util/mpi.sh" "$mpi" run -np 2 ./mpi_checks 2>&1 | tee out; then
    die "the job ran without weft"
fi
grep -qi 'pml' out || die "the job failed, but not for want of a transport"
