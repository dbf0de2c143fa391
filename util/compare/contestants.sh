# shellcheck shell=bash
# shellcheck disable=SC2034 # the variables are for the scripts that source this file
# Who weft is compared with, and how each is started. Sourced in a build folder.

. "$(dirname "${BASH_SOURCE[0]}")/../scripts/common.sh"

[[ -x util/weft_bench ]] || die "run this in a folder where weft has been built"
[[ -x $cache/openmpi5/bin/mpirun ]] || die "put micromamba on PATH and run util/scripts/conda.sh"

unset FI_PROVIDER FI_WEFT_LINKS
export FI_PROVIDER_PATH=${FI_PROVIDER_PATH:-$PWD/prov/weft/.libs}
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 PRTE_MCA_plm_ssh_agent=false
export FI_WEFT_IFACE=lo FI_TCP_IFACE=lo OMPI_MCA_btl_tcp_if_include=lo UCX_NET_DEVICES=lo

# A rank has a core to itself, unless the machine has only the two threads of one.
processor=core
(($(lscpu --parse=core | grep -v '^#' | sort -u | wc -l) > 1)) || processor=hwthread
two_ranks="-np 2 --map-by $processor --bind-to $processor"

# bench ARGUMENT...: on libfabric 2.6.
bench() {
    LD_LIBRARY_PATH=$cache/openmpi5/lib util/weft_bench "$@"
}

# open_mpi ob1|ucx|weft shm|tcp: prints the command that starts Open MPI 5 on that, for env(1).
open_mpi() {
    local mpirun=("$cache/openmpi5/bin/mpirun" -x "LD_LIBRARY_PATH=$cache/openmpi5/lib") command
    case $1 in
    ob1) command=("${mpirun[@]}" --mca pml ob1 --mca btl "self,${2/shm/sm}") ;;
    ucx)
        command=("UCX_TLS=${2/shm/sm},self" "${mpirun[@]}"
            --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any)
        ;;
    weft)
        command=(FI_PROVIDER=weft "${mpirun[@]}"
            --mca pml cm --mca mtl ofi --mca opal_common_ofi_provider_include weft)
        ;;
    esac
    # Nothing here is one-sided, and the btl for libfabric sleeps for a second as it closes.
    [[ $1 == ob1 ]] || command+=(--mca btl self)
    [[ $* != "weft tcp" ]] || command=(FI_WEFT_LINKS=tcp "${command[@]}")
    printf '%q ' "${command[@]}"
}

# mpich PROVIDER: the same for MPICH 5. It takes that for local peers only with MPIR_CVAR_NOLOCAL=1.
mpich() {
    printf '%q ' "FI_PROVIDER=$1" MPIR_CVAR_CH4_NETMOD=ofi "$cache/mpich5/bin/mpiexec" \
        -launcher fork -hosts localhost -iface lo -genv LD_LIBRARY_PATH "$cache/mpich5/lib"
}

# launch COMMAND ARGUMENT...: runs what one of those two has printed.
launch() {
    eval "env $1" '"${@:2}"'
}

# contestants shm|tcp: sets $providers and $jobs for weft_bench. In each, weft comes last.
contestants() {
    local name
    providers=(shm sm2 weft)
    [[ $1 == shm ]] || providers=(tcp "weft,FI_WEFT_LINKS=tcp")
    jobs=()
    for name in ob1 ucx weft; do
        jobs+=("job:$name=$(open_mpi $name "$1") $two_ranks util/mpi_player_openmpi5")
    done
}

# compile_for_peers SOURCE: for play_mpi, into $scratch, which goes when the script ends.
compile_for_peers() {
    local mpi
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    for mpi in openmpi5 mpich5; do
        "$util/mpi.sh" $mpi compile -o "$scratch/$mpi" "$1"
    done
}

# play_mpi ob1|ucx|mpich|intel shm|tcp: runs that program on two ranks.
# Intel MPI is only for shm.
play_mpi() {
    local is_remote=0
    [[ $2 == shm ]] || is_remote=1
    case $1 in
    ob1 | ucx) launch "$(open_mpi "$1" "$2") $two_ranks" "$scratch/openmpi5" ;;
    # MPICH needs some provider, even within a host.
    mpich) MPIR_CVAR_NOLOCAL=$is_remote launch "$(mpich tcp)" -np 2 -bind-to "$processor" "$scratch/mpich5" ;;
    intel)
        env -u FI_PROVIDER_PATH I_MPI_ROOT="$cache/intel" I_MPI_FABRICS=shm \
            "$cache/intel/bin/mpiexec" -launcher fork -hosts localhost -iface lo \
            -genv LD_LIBRARY_PATH "$cache/intel/lib" -np 2 "$scratch/mpich5"
        ;;
    esac
}

# take_turns ROUNDS CONTESTANT...: puts the round and the contestant before each line that the
# caller's play prints. Every other round runs backwards.
take_turns() {
    local round turn lineup=("${@:2}") contestant
    for ((round = 0; round < $1; round++)); do
        for turn in "${!lineup[@]}"; do
            contestant=${lineup[round % 2 == 0 ? turn : ${#lineup[@]} - 1 - turn]}
            play "$contestant" </dev/null | sed "s/^/$round $contestant /"
        done
    done
}

# speed_ups: reads lines of "ROUND CONTESTANT WORK... NANOSECONDS". The best peer is the one with the
# best median, and weft's speed-ups over it are taken round by round.
speed_ups() {
    jq -Rrn '
        def median: sort | .[length / 2 | floor];
        def short: . * 100 | round / 100;
        [inputs | split(" ") | {who: .[1], work: (.[2:-1] | join(" ")), ns: (.[-1] | tonumber)}]
        | group_by(.work) | reverse[]
        | .[0].work as $work
        | (group_by(.who) | map({key: .[0].who, value: map(.ns)}) | from_entries) as $times
        | ($times | del(.weft) | to_entries | min_by(.value | median)) as $best
        | ([$best.value, $times.weft] | transpose | map(.[0] / .[1])) as $ratios
        | "\($work): \($ratios | median | short)x \($best.key) (\($ratios | min | short) to "
          + "\($ratios | max | short)); ns: "
          + ($times | to_entries | map("\(.key) \(.value | median | round)") | join(", "))'
}
