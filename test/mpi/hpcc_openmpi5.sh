#!/usr/bin/env bash
# The same hpcc binary on Open MPI 5 and libfabric 2.6.
exec "$(dirname "$0")/hpcc.sh" openmpi5
