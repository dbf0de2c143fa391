#!/usr/bin/env bash
# PyTorch's errors, timeouts, signals and forks on weft. A soak also takes TCP.
set -euo pipefail
. "$(dirname "$0")/torch_lib.sh"

for link in $(sized shm 'shm tcp'); do
    use_link "$link"
    # A user may have chosen another provider for MPI.
    FI_PROVIDER=tcp "$torch_python" "$top/test/torch/behaviour.py"
done
