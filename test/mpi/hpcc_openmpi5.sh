#!/usr/bin/env bash
# The same hpcc binary on Open MPI 5 and libfabric 2.6.
. "$(dirname "$0")/../../util/scripts/common.sh"
only_in_full_run "it repeats a job on a second MPI"
exec "$(dirname "$0")/hpcc.sh" openmpi5
