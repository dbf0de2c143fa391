#!/usr/bin/env bash
# Times training steps on two local ranks: libweftgroup fused and unfused, and MPI libraries on their
# own transports. They take turns. Needs jq, and what conda.sh installs.
#
# Usage, in a build folder: util/compare/tensors.sh [shm|tcp] [ROUNDS]
set -euo pipefail
. "$(dirname "$0")/contestants.sh"

link=${1:-shm} rounds=${2:-7}
[[ $link =~ ^(shm|tcp)$ && $rounds =~ ^[1-9][0-9]*$ ]] || die "usage: tensors.sh [shm|tcp] [ROUNDS]"

make --silent util/compare/steps_weft
compile_for_peers "$util/compare/steps_mpi.cc"

# play CONTESTANT: prints "TEST NANOSECONDS" for each test.
play() {
    case $1 in
    weft) FI_WEFT_LINKS=$link launch "$(open_mpi ob1 "$link") $two_ranks" util/compare/steps_weft ;;
    *) play_mpi "$1" "$link" ;;
    esac
}

contestants=(ob1 ucx weft mpich)
# Within a host, Intel MPI's collectives use shared memory whatever it is told.
[[ $link == tcp ]] || contestants+=(intel)
take_turns "$rounds" "${contestants[@]}" >"$scratch/times"
{
    sed '/ unfused /d' "$scratch/times"
    awk '$2 == "weft" && $3 == "small" { print $1, "weft fusion", $4 }
         $3 == "unfused" { print $1, "unfused fusion", $4 }' "$scratch/times"
} | speed_ups
