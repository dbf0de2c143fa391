#!/usr/bin/env bash
# weft_stat tells the kinds of deadlock apart, though each MPI lays out its tags in its own way.
set -euo pipefail
. "$(dirname "$0")/../support/tools_lib.sh"

need pkill
isolate_on_loopback "$@" # so that it sees only these processes, and they end with the test

cycle='2 processes of mpi_deadlock wait for each other in a cycle'
for library in openmpi4 openmpi5 mpich5 intel; do
    deadlock "$library" communicator 'the communicators do not match: .* waits for tag 7\b.* has sent tag 7\b' "$cycle"
    end_job
    deadlock "$library" ssend "$cycle"
    # Open MPI needs no receive for that on weft's pml.
    says 'both sides may be in MPI_Ssend|rank 0 .*, in a send with tag 7, waits for rank 1 '
    end_job
    deadlock "$library" large 'a receive is missing: rank . waits to send tag 7\b' "$cycle"
    says 'rank 0 .*, in a send with tag 7, waits for rank 1 '
    end_job
    if [[ $library == intel ]]; then # Within a host, its barrier waits in shared memory of its own.
        deadlock intel collectives 'the collectives do not match: it is in MPI_Scatterv on MPI_COMM_WORLD'
    else
        deadlock "$library" collectives 'the collectives of mpi_deadlock do not match'
        says "^  rank 0 .* is in (MPI_Barrier|weft's barrier|the join .*) on MPI_COMM_WORLD\$"
        says '^  rank 1 .* is in MPI_Scatterv on MPI_COMM_WORLD$'
    fi
    end_job
done

# The ofi mtl keeps the communicator in other bits than weft's pml does.
deadlock openmpi4-mtl barriers 'the collectives of mpi_deadlock do not match'
says '^  rank 1 .* is in MPI_Barrier on communicator 3$'
end_job

# No connection and no name tells that these ranks are of one job.
deadlock mpich5 wildcard 'every rank of mpi_deadlock waits'
end_job
deadlock mpich5 probe 'every rank of mpi_deadlock waits'
says '^  rank 0 .* is in a probe$'
end_job
deadlock mpich5 computing 'mpi_deadlock waits for rank 1 .*, which is not waiting in weft'
! grep cycle out || die "a rank that computes is taken for one that waits"
end_job
