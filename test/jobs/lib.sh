# shellcheck shell=bash
# shellcheck disable=SC2034 # the variables are for the tests that source this file
# What the job tests share. "make check" sets WEFT_BUILD and FI_PROVIDER_PATH.

. "$(dirname "${BASH_SOURCE[0]}")/../../util/common.sh"

jobs=$top/test/jobs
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

# sized SMALL LARGE: prints the one that this run calls for.
sized() {
    if [[ ${WEFT_TEST_FULL:-} == 1 ]]; then echo "$2"; else echo "$1"; fi
}

# lacking REASON: skips the test, except in CI, where nothing may be missing.
lacking() {
    [[ ${CI:-} != true ]] || die "$*"
    echo "skipped: $*"
    exit 77
}

need() {
    local program
    for program; do
        command -v "$program" >/dev/null || lacking "$program is not installed"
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
            lacking "libfabric 2.6 is missing: put micromamba on PATH and run util/conda.sh"
    fi
}

# use_mpi MPI: picks one of those in util/mpi.sh, and the libfabric that comes with it.
use_mpi() {
    local found
    mpi=$1
    found=$("$util/mpi.sh" "$mpi" find 2>&1) || lacking "${found#*: }"
    if [[ $mpi == openmpi4 ]]; then use_libfabric system; else use_libfabric conda; fi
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
    job "$util/mpi.sh" "$mpi" run --bind-to none --mca mpi_yield_when_idle 1 \
        ${hosts:+--host "$hosts"} -np "$1" sh -c 'exec "$@" 2>>log' rank "${@:2}"
}

# expect_traffic ENDPOINTS LINK...: in the last job, that many endpoints used each of these links,
# no other link was used between processes, and every message that was sent arrived.
expect_traffic() {
    local expected=$1 link endpoints sent received failures used=()
    shift
    "$util/traffic.sh" messages_sent messages_received failures <log >traffic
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
