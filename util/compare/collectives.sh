#!/usr/bin/env bash
# Times allreduces and a strided message on two local ranks: weft_bench on weft, and three MPI
# libraries on their own transports. They take turns. Needs jq, and what conda.sh installs.
#
# Usage, in a build folder: util/compare_collectives.sh [shm|tcp] [ROUNDS]
set -euo pipefail
. "$(dirname "$0")/common.sh"

link=${1:-shm} rounds=${2:-9}
[[ $link =~ ^(shm|tcp)$ && $rounds =~ ^[1-9][0-9]*$ ]] ||
    die "usage: compare_collectives.sh [shm|tcp] [ROUNDS]"
[[ -x util/weft_bench ]] || die "run this in a folder where weft has been built"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for mpi in openmpi5 mpich5; do
    "$util/mpi.sh" $mpi compile -o "$scratch/$mpi" "$top/test/mpi/mpi_collectives.cc"
done

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 PRTE_MCA_plm_ssh_agent=false
export FI_PROVIDER=tcp FI_TCP_IFACE=lo # MPICH needs some provider, even within a host.
btl=sm
if [[ $link == tcp ]]; then
    btl=tcp
    export OMPI_MCA_btl_tcp_if_include=lo UCX_NET_DEVICES=lo MPIR_CVAR_NOLOCAL=1
fi

open_mpi() {
    "$cache/openmpi5/bin/mpirun" -np 2 --bind-to hwthread "$@" "$scratch/openmpi5"
}

bench() {
    FI_PROVIDER_PATH=$PWD/prov/weft/.libs FI_WEFT_IFACE=lo util/weft_bench --json --rounds 3 \
        --turn 25ms "$@" "weft,FI_WEFT_LINKS=$link" |
        jq -r '.results[] | "\(.test) \(.size) \(.median)"'
}

# play CONTESTANT: prints "TEST BYTES NANOSECONDS" for each test.
play() {
    case $1 in
    weft) bench --tests allreduce --sizes 8,4M && bench --tests strided ;;
    ob1) open_mpi --mca pml ob1 --mca btl self,$btl ;;
    ucx) UCX_TLS=$btl,self open_mpi --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any ;;
    mpich)
        MPIR_CVAR_CH4_NETMOD=ofi "$cache/mpich5/bin/mpiexec" -launcher fork -hosts localhost \
            -iface lo -bind-to hwthread -genv LD_LIBRARY_PATH "$cache/mpich5/lib" \
            -np 2 "$scratch/mpich5"
        ;;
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
