#!/usr/bin/env bash
# The same on Open MPI 5.
exec "$(dirname "$0")/weft_run.sh" openmpi5
