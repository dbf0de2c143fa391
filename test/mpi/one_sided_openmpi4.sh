#!/usr/bin/env bash
# The one-sided checks pass on Open MPI 4.1, which carries them in messages, and not with threads.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

use_mpi openmpi4
compile mpi_one_sided
read -ra options <<<"$(sized '' --large)"

for link in shm tcp; do
    use_link $link
    for ranks in $(sized 2 '2 4'); do
        mpi_job "$ranks" ./mpi_one_sided "${options[@]}"
        expect_traffic "$ranks" $link
        least=$(awk '/ windows: / { bytes += $3 } END { printf "%.0f", bytes }' out)
        sent=$("$util/scripts/traffic.sh" bytes_sent <log | awk -v link=$link '$1 == link { print $3 }')
        ((least > 0 && sent >= least)) || die "$sent bytes went through weft, of at least $least"
    done
done
