#!/usr/bin/env bash
# Times two ranks of one Open MPI 5 on weft's components, on UCX and on its own transports, which
# take turns. With "veth", each rank has a network namespace, and TCP carries everything.
#
# Usage, in a build folder: util/compare/open_mpi.sh shm|veth [ROUNDS [TEST:BYTES...]]
#
# mpi_times.cc has the tests. "sizes" stands for ping-pong and each collective up to 32 KiB.
set -euo pipefail
. "$(dirname "$0")/contestants.sh"

place=${1:-} rounds=${2:-15} tests=("${@:3}")
[[ $place =~ ^(shm|veth)$ && $rounds =~ ^[1-9][0-9]*$ ]] ||
    die "usage: open_mpi.sh shm|veth [ROUNDS [TEST:BYTES...]]"
((${#tests[@]} > 0)) ||
    tests=(latency:8 rate:8 allreduce:8 barrier:0 allreduce:$((4 << 20)) strided:65536)
if [[ ${tests[0]} == sizes ]]; then
    tests=()
    for test in latency allreduce bcast reduce reduce_scatter allgather alltoall gather scatter; do
        for ((size = 4; size <= 32768; size *= 2)); do
            tests+=("$test:$size")
        done
    done
fi

place_ranks "$place" "$@"
compile_for_peers "$util/compare/mpi_times.cc" openmpi5

play() {
    launch "$(open_mpi "$1" "$link") $two_ranks" "$scratch/openmpi5" "${tests[@]}"
}

# shellcheck disable=SC2086 # It is a list.
take_turns "$rounds" ${WEFT_COMPARE_LINEUP:-ob1 weft ucx} | speed_ups
