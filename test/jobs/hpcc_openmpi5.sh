#!/usr/bin/env bash
# The same hpcc binary on Open MPI 5 and libfabric 2.6.
[[ ${WEFT_TEST_FULL:-} == 1 ]] || { echo "skipped: a second MPI needs WEFT_TEST_FULL=1" && exit 77; }
exec "$(dirname "$0")/hpcc.sh" openmpi5
