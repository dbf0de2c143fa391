#!/usr/bin/env bash
# The same two hosts on Open MPI 5 and libfabric 2.6.
exec "$(dirname "$0")/two_hosts.sh" openmpi5
