#!/usr/bin/env bash
# The same on a later release of Open MPI 5 than the one whose headers they were built with.
exec "$(dirname "$0")/components.sh" openmpi5
