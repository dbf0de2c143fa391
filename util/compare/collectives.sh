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

compile_for_peers "$util/compare/mpi_times.cc"

time_weft() {
    bench --json --rounds 3 --turn 25ms "$@" "weft,FI_WEFT_LINKS=$link" |
        jq -r '.results[] | "\(.test) \(.size) \(.median)"'
}

# play CONTESTANT: prints "TEST BYTES NANOSECONDS" for each test.
play() {
    case $1 in
    weft) time_weft --tests allreduce --sizes 8,4M && time_weft --tests strided ;;
    *) play_mpi "$1" "$link" allreduce:8 allreduce:$((4 << 20)) strided:65536 ;;
    esac
}

take_turns "$rounds" ob1 weft ucx mpich | speed_ups
