#!/usr/bin/env bash
# Times two ranks of one Open MPI 5 on weft's components, on UCX and on its own transports, which
# take turns. With "veth", each rank has a network namespace, and TCP carries everything.
#
# Usage, in a build folder: util/compare/open_mpi.sh shm|veth [ROUNDS [TEST:BYTES...]]
#
# mpi_times.cc has the tests. "sizes" stands for ping-pong and each collective up to 32 KiB.
set -euo pipefail
. "$(dirname "$0")/contestants.sh"

place=${1:-} rounds=${2:-21} tests=("${@:3}")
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

# The cores' distance changes from second to second, so all jobs stay up and take short turns.
lineup=(ob1 weft ucx)
declare -A pipes
for contestant in "${lineup[@]}"; do
    folder=$scratch/$contestant.turns
    mkdir "$folder"
    mkfifo "$folder"/{0,1,times}
    launch "$(open_mpi "$contestant" "$link") $two_ranks" "$scratch/openmpi5" --turns "$folder" \
        </dev/null >&2 &
    exec {first}<>"$folder/0" {second}<>"$folder/1" {times}<>"$folder/times"
    pipes[$contestant]="$first $second $times"
done

# ask CONTESTANT LINE: gives it to both ranks, and sets $times.
ask() {
    read -r first second times <<<"${pipes[$1]}"
    echo "$2" >&"$first"
    echo "$2" >&"$second"
}

play() {
    local line
    ask "$1" "$test"
    read -rt 60 -u "$times" line || die "$1 has not finished $test"
    echo "$line"
}

status=0
for test in "${tests[@]}"; do
    take_turns "$rounds" "${lineup[@]}"
done | speed_ups || status=$?
for contestant in "${lineup[@]}"; do
    ask "$contestant" end
done
wait
exit $status
