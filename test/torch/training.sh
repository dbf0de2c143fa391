#!/usr/bin/env bash
# Under torchrun, the example learns the same bits as on Gloo, also while its connections are reset,
# and with FSDP. It learns in a pipeline too, and torchrun can restart a job.
set -euo pipefail
. "$(dirname "$0")/torch_lib.sh"

need ss
[[ -d /usr/share/datasets/fashion-mnist ]] || lacking "dataset-fashion-mnist is not installed"
two_ranks=(--nproc-per-node 2 --master-addr 127.0.0.1)

# train ARGUMENT...: leaves the example's verdict in ./out.
train() {
    FI_LOG_LEVEL=info exits 0 torchrun "${two_ranks[@]}" "$util/examples/fashion.py" --steps 2000 "$@"
    cat out
    says '^accuracy (7[5-9]|[89][0-9])\.'
}

train --backend gloo
mv out on_gloo

train --parallel fsdp
expect_link shm
cmp out on_gloo

(
    export FI_WEFT_PORTS=20000-20003
    use_link tcp
    keep_resetting 20000 20003 &
    trap 'touch finished' EXIT
    train
    expect_resets $! 100
    cmp out on_gloo
)

train --parallel pipeline --steps 300
expect_link shm

exits 0 torchrun "${two_ranks[@]}" --max-restarts 1 "$top/test/torch/restart.py"
says '^attempt 1 has 2 ranks$'
