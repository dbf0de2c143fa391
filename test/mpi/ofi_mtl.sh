#!/usr/bin/env bash
# An Open MPI without weft's components passes our checks on its own ofi mtl.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

for name in openmpi4-mtl openmpi5-mtl; do
    use_mpi $name
    compile mpi_checks
    compile mpi_one_sided
    for link in $(sized shm 'shm tcp'); do
        use_link "$link"
        mpi_job 2 ./mpi_checks --threads
        expect_traffic 2 "$link"
        mpi_job 2 ./mpi_one_sided
    done
done
# Between ranks of one host, Open MPI keeps allocated windows in memory of its own.
expect_windows create dynamic
