#!/usr/bin/env bash
# Every call of torch.distributed gives Gloo's result, on each link.
set -euo pipefail
. "$(dirname "$0")/torch_lib.sh"

for link in shm tcp; do
    use_link $link
    FI_LOG_LEVEL=info "$torch_python" "$top/test/torch/calls.py" 2>log | sed "s|\] |&$link/|"
    expect_link $link
done
