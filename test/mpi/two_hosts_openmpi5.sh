#!/usr/bin/env bash
# The same two hosts on Open MPI 5 and libfabric 2.6.
. "$(dirname "$0")/../../util/scripts/common.sh"
only_in_full_run "it repeats a job on a second MPI"
exec "$(dirname "$0")/two_hosts.sh" openmpi5
