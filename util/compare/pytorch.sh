#!/usr/bin/env bash
# Times PyTorch on weft and on Gloo, on two ranks under torchrun: within a host, between two network
# namespaces, or between those with each flow capped. Needs jq, and what conda.sh installs.
#
# Usage, in a build folder: util/compare/pytorch.sh [shm|veth|capped] [ROUNDS]
set -euo pipefail
. "$(dirname "$0")/contestants.sh"

place=${1:-shm} rounds=${2:-15}
[[ $place =~ ^(shm|veth|capped)$ && $rounds =~ ^[1-9][0-9]*$ ]] ||
    die "usage: pytorch.sh [shm|veth|capped] [ROUNDS]"
works=(allreduce:{8,$((1 << 20)),$((25 << 20))} step:{16,64})
[[ $place != capped ]] || works=("allreduce:$((25 << 20))")
[[ ${WEFT_COMPARE_BRIEFLY:-} != 1 ]] || works=(allreduce:8)

place_ranks "${place/capped/veth}" "$place" "$rounds"
make_scratch
install_weft_torch "$scratch/site"
program=("$util/compare/torch_times.py" "$rounds" "${works[@]}")

if [[ $place == shm ]]; then
    GLOO_SOCKET_IFNAME=lo torchrun --nproc-per-node 2 --master-addr 127.0.0.1 "${program[@]}" | speed_ups
    exit
fi

if [[ $place == capped ]]; then
    "$util/compare/cap_flows.sh" wire 500mbit
    "$WEFT_RSH" $second_host "$util/compare/cap_flows.sh" wire 500mbit
fi
# torchrun gives a rank one thread only if the rank shares its host.
export GLOO_SOCKET_IFNAME=wire OMP_NUM_THREADS=1
nodes=(--nnodes 2 --master-addr "$first_host")
nsenter --net="$WEFT_HOSTS/$second_host.net" --uts="$WEFT_HOSTS/$second_host.uts" \
    "$torch_python" -m torch.distributed.run "${nodes[@]}" --node-rank 1 "${program[@]}" &
torchrun "${nodes[@]}" --node-rank 0 "${program[@]}" | speed_ups
wait $!
