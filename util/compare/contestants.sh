# shellcheck shell=bash
# shellcheck disable=SC2034 # the variables are for the scripts that source this file
# Who weft is compared with, and how each is started. Sourced in a build folder.

. "$(dirname "${BASH_SOURCE[0]}")/../scripts/common.sh"

export WEFT_BUILD=${WEFT_BUILD:-$PWD}
cd "$WEFT_BUILD" || exit
[[ -x util/weft_bench ]] || die "run this in a folder where weft has been built"
[[ -x $cache/openmpi5/bin/mpirun ]] || die "put micromamba on PATH and run util/scripts/conda.sh"
[[ -d util/ompi/openmpi-5.0 ]] || die "the components for Open MPI 5 are missing; run make compare"

unset FI_PROVIDER FI_WEFT_LINKS
export FI_PROVIDER_PATH=${FI_PROVIDER_PATH:-$PWD/prov/weft/.libs}
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 PRTE_MCA_plm_ssh_agent=false
export FI_WEFT_IFACE=lo FI_TCP_IFACE=lo OMPI_MCA_btl_tcp_if_include=lo UCX_NET_DEVICES=lo

# A rank has a core to itself, unless the machine has only the two threads of one.
processor=core
(($(lscpu --parse=core | grep -v '^#' | sort -u | wc -l) > 1)) || processor=hwthread
two_ranks="-np 2 --map-by $processor --bind-to $processor"

first_host=198.51.100.1 second_host=198.51.100.2

# bench ARGUMENT...: on libfabric 2.6.
bench() {
    LD_LIBRARY_PATH=$cache/openmpi5/lib "$WEFT_BUILD/util/weft_bench" "$@"
}

# open_mpi ob1|ucx|weft shm|tcp: prints the command that starts Open MPI 5 on that, for env(1).
open_mpi() {
    local mpirun=("$cache/openmpi5/bin/mpirun" -x "LD_LIBRARY_PATH=$cache/openmpi5/lib") command
    case $1 in
    ob1) command=("${mpirun[@]}" --mca pml ob1 --mca btl "self,${2/shm/sm}") ;;
    ucx)
        command=("${mpirun[@]}" -x "UCX_TLS=${2/shm/sm},self" -x UCX_NET_DEVICES
            --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self)
        ;;
    weft)
        command=(FI_PROVIDER=weft "${mpirun[@]}" -x FI_PROVIDER -x FI_PROVIDER_PATH -x FI_WEFT_IFACE
            -x "OMPI_MCA_opal_mca_base_component_path=$WEFT_BUILD/util/ompi/openmpi-5.0")
        ;;
    esac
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
    local name player=$WEFT_BUILD/util/mpi_player_openmpi5
    providers=(shm sm2 weft)
    [[ $1 == shm ]] || providers=(tcp "weft,FI_WEFT_LINKS=tcp")
    jobs=()
    for name in ob1 ucx weft; do
        jobs+=("job:$name=$(open_mpi $name "$1") -x WEFT_BENCH_CONDUCTOR $two_ranks $player")
    done
}

# place_ranks shm|veth ARGUMENT...: sets $link. For veth, it starts the script again with those
# arguments, as the first of two hosts, and points $two_ranks at both.
place_ranks() {
    local cpus=corecpus
    link=shm
    [[ $1 == veth ]] || return 0
    # shellcheck source=../../test/support/lib.sh
    . "$top/test/support/lib.sh"
    isolate "${@:2}"
    unset FI_PROVIDER
    add_host second $first_host $second_host
    link=tcp
    export OMPI_MCA_btl_tcp_if_include=wire UCX_NET_DEVICES=wire FI_TCP_IFACE=wire
    export PRTE_MCA_plm_ssh_agent=$WEFT_RSH
    [[ $processor == core ]] || cpus=hwtcpus
    # Each host would give its rank the same core.
    printf '%s\n' "rank 0=$first_host slot=0" "rank 1=$second_host slot=1" >ranks
    two_ranks="-np 2 --host $first_host,$second_host --map-by rankfile:file=$PWD/ranks:$cpus"
    # UCX looks for interfaces in /sys, which shows the namespace in which it was mounted.
    two_ranks+=" unshare --mount sh -c 'mount -t sysfs sysfs /sys && exec \"\$@\"' rank"
}

# serve_providers: after place_ranks veth, has the second host follow $providers at $server.
serve_providers() {
    server=$second_host:7471
    LD_LIBRARY_PATH=$cache/openmpi5/lib "$WEFT_RSH" $second_host \
        "$WEFT_BUILD/util/weft_bench" --listen $server "${providers[@]}" 2>/dev/null &
    until [[ $("$WEFT_RSH" $second_host ss -Hlnt src $server) ]]; do
        kill -0 $! || die "weft_bench does not start on the second host"
        sleep 0.05
    done
}

# mpich_on_both_hosts PROGRAM: after place_ranks veth, prints the arguments for one rank on each.
mpich_on_both_hosts() {
    echo "-bind-to $processor -np 1 $1 : -np 1 nsenter --net=$WEFT_HOSTS/$second_host.net $1"
}

# Sets $scratch to a folder that goes when the script ends, unless place_ranks has.
make_scratch() {
    [[ ! -v scratch ]] || return 0
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
}

# compile_for_peers SOURCE [MPI...]: for play_mpi, into $scratch.
compile_for_peers() {
    local mpi mpis=("${@:2}")
    (($# > 1)) || mpis=(openmpi5 mpich5)
    make_scratch
    for mpi in "${mpis[@]}"; do
        "$util/mpi.sh" "$mpi" compile -o "$scratch/$mpi" "$1"
    done
}

# play_mpi ob1|ucx|mpich|intel shm|tcp ARGUMENT...: runs that program on two ranks.
# Intel MPI is only for shm.
play_mpi() {
    local is_remote=0
    [[ $2 == shm ]] || is_remote=1
    case $1 in
    ob1 | ucx) launch "$(open_mpi "$1" "$2") $two_ranks" "$scratch/openmpi5" "${@:3}" ;;
    # MPICH needs some provider, even within a host.
    mpich)
        MPIR_CVAR_NOLOCAL=$is_remote launch "$(mpich tcp)" -np 2 -bind-to "$processor" \
            "$scratch/mpich5" "${@:3}"
        ;;
    intel)
        env -u FI_PROVIDER_PATH I_MPI_ROOT="$cache/intel" I_MPI_FABRICS=shm \
            "$cache/intel/bin/mpiexec" -launcher fork -hosts localhost -iface lo \
            -genv LD_LIBRARY_PATH "$cache/intel/lib" -np 2 "$scratch/mpich5" "${@:3}"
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
            play "$contestant" </dev/null | sed "s|^|$round $contestant |"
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
        | group_by(.work) | sort_by(.[0].work | split(" ") | map(tonumber? // .))[]
        | .[0].work as $work
        | (group_by(.who) | map({key: .[0].who, value: map(.ns)}) | from_entries) as $times
        | ($times | del(.weft) | to_entries | min_by(.value | median)) as $best
        | ([$best.value, $times.weft] | transpose | map(.[0] / .[1])) as $ratios
        | "\($work): \($ratios | median | short)x \($best.key) (\($ratios | min | short) to "
          + "\($ratios | max | short)); ns: "
          + ($times | to_entries | map("\(.key) \(.value | median | round)") | join(", "))'
}
