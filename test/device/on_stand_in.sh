#!/usr/bin/env bash
# Device memory works on the stand-in for CUDA's driver. A soak runs the whole contract suite so.
set -euo pipefail

if [[ -v WEFT_SOAK_SEED ]]; then
    set -- all
elif grep -q __asan "$FI_PROVIDER_PATH/libweft-fi.so"; then
    set -- own
else
    set -- own sample connections programs mpi
fi
exec "$(dirname "$0")/run.sh" stand-in "$@"
