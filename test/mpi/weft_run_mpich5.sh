#!/usr/bin/env bash
# The same on MPICH 5.
exec "$(dirname "$0")/weft_run.sh" mpich5
