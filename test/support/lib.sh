# shellcheck shell=bash
# shellcheck disable=SC2034 # the variables are for the tests that source this file
# What the scripts that run jobs share. "make check" sets WEFT_BUILD and FI_PROVIDER_PATH.

. "$(dirname "${BASH_SOURCE[0]}")/../../util/scripts/common.sh"

self=$(realpath "$0")
build=${WEFT_BUILD:?run this test through make check}
export FI_PROVIDER=weft

# A test that fails or runs out of time ends with what its last job wrote to stderr.
leave() {
    local status=$?
    if ((status != 0)) && [[ -f $scratch/log ]]; then
        without_noise "$scratch/log" | tail -n 100
    fi
    rm -rf "$scratch"
}

scratch=$(mktemp -d)
trap leave EXIT
trap 'exit 143' TERM
cd "$scratch" || exit

# sized USUAL IN_A_SOAK: prints the one that this run calls for.
sized() {
    if soaking; then echo "$2"; else echo "$1"; fi
}

need() {
    local program
    for program; do
        command -v "$program" >/dev/null || lacking "$program is not installed"
    done
}

# exits STATUS COMMAND...: leaves its stdout in ./out, and its stderr in ./log.
exits() {
    local status=0
    echo "+ ${*:2}"
    "${@:2}" >out 2>log || status=$?
    ((status == $1)) || die "the status is $status, not $1, after: $(<out)"
}

# says PATTERN: the last command has, on stdout or stderr.
says() {
    grep -Eq -- "$1" out log || die "/$1/ is not in: $(<out)"
}

# eventually COMMAND...
eventually() {
    local deadline=$((SECONDS + 30))
    until "$@" &>/dev/null; do
        ((SECONDS < deadline)) || die "this never came true: $*"
        sleep 0.05
    done
}

# use_libfabric system|conda: sets $with_libfabric, the prefix of a command that is to run on it.
use_libfabric() {
    if [[ $1 == system ]]; then
        libfabric=$(pkg-config --modversion libfabric | cut -d . -f 1,2)
        with_libfabric=(env)
    else
        libfabric=2.6
        with_libfabric=(env "LD_LIBRARY_PATH=$cache/openmpi5/lib")
        [[ -f $cache/openmpi5/lib/libfabric.so.1 ]] ||
            lacking "libfabric 2.6 is missing: put micromamba on PATH and run util/scripts/conda.sh"
    fi
}

# use_mpi MPI: picks one of those in util/mpi.sh, and the libfabric that comes with it.
use_mpi() {
    local found
    mpi=$1
    found=$("$util/mpi.sh" "$mpi" find 2>&1) || lacking "${found#*: }"
    case $mpi in
    openmpi4*) use_libfabric system ;;
    openmpi5-debian) libfabric=2.1 ;;
    intel) libfabric=2.2 ;;
    *) libfabric=2.6 ;;
    esac
}

# compile PROGRAM: builds test/mpi/PROGRAM.cc as ./PROGRAM, unless an earlier test has.
compile() {
    # Intel MPI runs what MPICH compiles.
    local family=${mpi%-*}
    local kept=$build/build-mpi/${family/intel/mpich5}/$1 inputs=("$top/test/mpi" "$util/mpi.sh")
    if [[ -f $kept && -z $(find "${inputs[@]}" -newer "$kept") ]]; then
        cp "$kept" "$1"
        return
    fi
    "$util/mpi.sh" "$mpi" compile -Og -Wall -Wextra -Werror -o "$1" "$top/test/mpi/$1.cc"
    install -D "$1" "$kept.${scratch##*/}"
    mv "$kept.${scratch##*/}" "$kept"
}

# isolate ARGUMENT...: starts the test again as a host whose only interface is lo. All that it
# makes there, processes too, ends with it. enter_host.sh leads to the hosts that it adds.
isolate() {
    local refusal unshare=(unshare --net --uts --mount --pid --mount-proc --kill-child)
    if [[ -n ${WEFT_HOSTS:-} ]]; then
        ip link set lo up
        export WEFT_RSH=$top/test/support/enter_host.sh FI_WEFT_IFACE=wire
        return
    fi
    PATH=$PATH:/usr/sbin:/sbin
    need ip unshare nsenter
    ((EUID == 0)) || unshare+=(--map-root-user)
    refusal=$("${unshare[@]}" ip link add type veth 2>&1) ||
        lacking "network namespaces cannot be made here: $refusal"
    TMPDIR=$scratch WEFT_HOSTS=$scratch "${unshare[@]}" "$self" "$@"
    exit
}

# isolate_on_loopback ARGUMENT...: the same, for a test that adds no host.
isolate_on_loopback() {
    isolate "$@"
    export FI_WEFT_IFACE=lo
    unset WEFT_RSH
}

# add_host NAME HERE THERE: after isolate, makes a second host, with "wire" between those addresses.
add_host() {
    local net=$WEFT_HOSTS/$3.net uts=$WEFT_HOSTS/$3.uts
    local bring_up="ip link set lo up && ip link set wire up && ip address add dev wire"
    touch "$net" "$uts"
    unshare --net="$net" --uts="$uts" hostname "$1"
    ip link add wire type veth peer name wire netns "$net"
    sh -c "$bring_up $2/24"
    "$WEFT_RSH" "$3" "$bring_up $3/24"
}

# use_link shm|tcp: shm is left for weft to choose, as it is for users.
use_link() {
    if [[ $1 == shm ]]; then unset FI_WEFT_LINKS; else export FI_WEFT_LINKS=$1; fi
}

# job COMMAND...: runs it with its output in ./out and ./log, and checks which libfabric it loaded.
job() {
    local status=0 loaded
    echo "+ ${FI_WEFT_LINKS:+FI_WEFT_LINKS=$FI_WEFT_LINKS }$*"
    : >log
    FI_LOG_LEVEL=info "$@" 2>>log | tee out || status=$?
    ((status == 0)) || die "the job ended with status $status"

    # A built-in provider carries its library's version: 1.17 is 117.0, and 2.6 is 206.0.
    loaded=$(sed -nE 's/.*registering provider: ofi_hook_noop \((.)0?([0-9]+)\..*/\1.\2/p' log |
        sort -u)
    [[ $loaded == "$libfabric" ]] || die "the job ran on libfabric '$loaded', not $libfabric"
}

# mpi_job RANKS COMMAND...: runs it on $hosts, if that is set. Ranks may outnumber cores, so they
# yield and are not pinned. They write the log themselves, because mpirun splices long output.
mpi_job() {
    local options
    case $mpi in
    openmpi*) options=(--bind-to none --mca mpi_yield_when_idle 1 ${hosts:+--host "$hosts"}) ;;
    mpich5) options=(-genv MPIR_CVAR_DEBUG_SUMMARY 1) ;;
    intel) options=(-genv I_MPI_PIN 0 -genv I_MPI_THREAD_YIELD 2 -genv I_MPI_SPIN_COUNT 1) ;;
    esac
    job "$util/mpi.sh" "$mpi" run "${options[@]}" -np "$1" sh -c 'exec "$@" 2>>log' rank "${@:2}"
    [[ $mpi != mpich5 ]] || expect_no_emulation
}

# MPICH emulates with plain messages whatever a provider lacks, and only its summary tells.
expect_no_emulation() {
    local feature
    grep -q '^libfabric provider: weft ' out || die "MPICH did not choose weft"
    for feature in TAGGED RMA ATOMICS; do
        grep -qx "MPIDI_OFI_ENABLE_$feature: 1" out || die "MPICH emulates $feature"
    done
}

# in_each_setup FUNCTION: calls it with a link, a number of ranks and options for our MPI programs.
in_each_setup() {
    local link
    for link in shm tcp; do
        use_link $link
        "$1" $link 4
        "$1" $link 2 --threads
        if soaking; then
            "$1" $link 2 --large
            "$1" $link 4 --large --threads
        fi
    done
}

# expect_traffic ENDPOINTS LINK...: in the last job, that many endpoints used each of these links,
# no other link was used between processes, and every message that was sent arrived.
expect_traffic() {
    local expected=$1 link endpoints sent received failures used=()
    shift
    "$util/scripts/traffic.sh" messages_sent messages_received failures <log >traffic
    while read -r link endpoints sent received failures; do
        echo "$link: $endpoints endpoints sent $sent messages and received $received"
        [[ $link != self ]] || continue
        used+=("$link")
        ((endpoints == expected)) || die "$endpoints endpoints used $link, not $expected"
        ((sent > 0 && received == sent)) || die "$link's messages do not add up"
        ((failures == 0)) || die "$failures peers failed on $link"
    done <traffic
    [[ ${used[*]} == "$*" ]] || die "the traffic took '${used[*]}', not '$*'"
}

# keep_resetting FIRST_PORT LAST_PORT: aborts the client and the server ends of their connections by
# turns, until ./finished exists. Lists each connection that it has hit in ./aborted.
keep_resetting() {
    local end
    until [[ -e finished ]]; do
        for end in dport sport; do
            ss -HtnK state established "$end >= :$1 and $end <= :$2" >>aborted
            # Resets slow the job down, so only a soak keeps up the pace once it has had plenty.
            if (($(wc -l <aborted) < 300)); then sleep 0.01; else sleep "$(sized 0.2 0.01)"; fi
        done
    done
}

# expect_resets PROCESS COUNT: ends keep_resetting there. The last job has resumed that many.
expect_resets() {
    local reconnects
    touch finished
    wait "$1"
    # Where the kernel cannot abort sockets, ss passes over them in silence.
    [[ -s aborted ]] || lacking "ss reset nothing: the kernel needs CONFIG_INET_DIAG_DESTROY"
    # Both ends count a resumption.
    read -r _ _ reconnects < <("$util/scripts/traffic.sh" reconnects <log | grep '^tcp ')
    echo "$(wc -l <aborted) connections were reset, and $((reconnects / 2)) resumed"
    ((reconnects / 2 >= $2)) || die "fewer than $2 connections were resumed"
}

# expect_rma BYTES ATOMICS: in the last job, writes and reads moved at least that many bytes between
# processes, there were at least that many atomics, and each operation was carried out.
expect_rma() {
    local link writes reads atomics bytes served direct denied all_bytes=0 all_atomics=0
    "$util/scripts/traffic.sh" rma_writes rma_reads atomics rma_bytes served direct_accesses denied \
        <log >traffic
    while read -r link _ writes reads atomics bytes served direct denied; do
        echo "$link: $writes writes, $reads reads and $atomics atomics moved $bytes bytes"
        ((denied == 0)) || die "$denied operations were denied on $link"
        ((served + direct == writes + reads + atomics)) ||
            die "$served operations were served on $link, and $direct were direct"
        [[ $link != self ]] || continue
        ((writes > 0 && reads > 0)) || die "$link carried no writes, or no reads"
        all_bytes=$((all_bytes + bytes)) all_atomics=$((all_atomics + atomics))
    done <traffic
    ((all_bytes >= $1)) || die "$all_bytes bytes went through weft, of at least $1"
    ((all_atomics >= $2)) || die "$all_atomics atomics went through weft, of at least $2"
}

# expect_windows KIND...: all that mpi_one_sided did on these kinds of window went through weft.
expect_windows() {
    local kind line report bytes=0 atomics=0
    for kind; do
        line=$(grep "^$kind windows: " out) || die "the job did not report on $kind windows"
        read -ra report <<<"$line"
        bytes=$((bytes + report[2])) atomics=$((atomics + report[4]))
    done
    # Intel MPI carries accumulates in messages.
    [[ $mpi != intel ]] || atomics=0
    expect_rma $bytes $atomics
}
