#!/usr/bin/env bash
# The same on Intel MPI.
exec "$(dirname "$0")/weft_run.sh" intel
