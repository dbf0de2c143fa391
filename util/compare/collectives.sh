#!/usr/bin/env bash
# Times allreduces and a strided message on two local ranks: weft_bench on weft, and three MPI
# libraries on their own transports. They take turns. Needs jq, and what conda.sh installs.
#
# Usage, in a build folder: util/compare/collectives.sh [shm|tcp] [ROUNDS]
set -euo pipefail
. "$(dirname "$0")/contestants.sh"

link=${1:-shm} rounds=${2:-9}
[[ $link =~ ^(shm|tcp)$ && $rounds =~ ^[1-9][0-9]*$ ]] ||
    die "usage: collectives.sh [shm|tcp] [ROUNDS]"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for mpi in openmpi5 mpich5; do
    "$util/mpi.sh" $mpi compile -o "$scratch/$mpi" "$top/test/mpi/mpi_collectives.cc"
done

[[ $link == shm ]] || export MPIR_CVAR_NOLOCAL=1

time_weft() {
    bench --json --rounds 3 --turn 25ms "$@" "weft,FI_WEFT_LINKS=$link" |
        jq -r '.results[] | "\(.test) \(.size) \(.median)"'
}

# play CONTESTANT: prints "TEST BYTES NANOSECONDS" for each test.
play() {
    case $1 in
    weft) time_weft --tests allreduce --sizes 8,4M && time_weft --tests strided ;;
    ob1 | ucx) launch "$(open_mpi "$1" "$link") $two_ranks" "$scratch/openmpi5" ;;
    # MPICH needs some provider, even within a host.
    mpich) launch "$(mpich tcp)" -np 2 -bind-to "$processor" "$scratch/mpich5" ;;
    esac
}

for ((round = 0; round < rounds; round++)); do
    order=(ob1 weft ucx mpich)
    ((round % 2 == 0)) || order=(mpich ucx weft ob1)
    for contestant in "${order[@]}"; do
        play "$contestant" | sed "s/^/$round $contestant /"
    done
done >"$scratch/times"

# The best MPI is the one with the best median. Speed-ups are taken round by round.
jq -Rrn '
    def median: sort | .[length / 2 | floor];
    def short: . * 100 | round / 100;
    [inputs | split(" ") | {who: .[1], work: "\(.[2]) \(.[3])", ns: (.[4] | tonumber)}]
    | group_by(.work) | reverse[]
    | .[0].work as $work
    | (group_by(.who) | map({key: .[0].who, value: map(.ns)}) | from_entries) as $times
    | ($times | del(.weft) | to_entries | min_by(.value | median)) as $best
    | ([$best.value, $times.weft] | transpose | map(.[0] / .[1])) as $ratios
    | "\($work) B: \($ratios | median | short)x \($best.key) (\($ratios | min | short) to "
      + "\($ratios | max | short)); ns: "
      + ($times | to_entries | map("\(.key) \(.value | median | round)") | join(", "))
' "$scratch/times"
