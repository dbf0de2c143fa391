#!/usr/bin/env bash
# Runs the cases on device memory, and goes on after a failure. Each is reported with its driver, so
# that no pass on the stand-in reads as one on a GPU.
#
# Usage: run.sh stand-in|gpu PART...
#
#   own           device_test, on shm and tcp
#   sample        some cases of contract_test, with their buffers on the device
#   contract      all of them, on shm and tcp
#   connections   connected endpoints, and connections that are reset under such traffic
#   programs      weft_info and weft_bench
#   mpi           Open MPI 5, on weft's components and on its own ofi mtl
#   all           own, contract, connections, programs and mpi
#   verbs         device_test and contract_test, on the adapters that are here
#   verbs_sample  a few of those
set -euo pipefail
. "$(dirname "$0")/../../util/scripts/common.sh"
exec 2>&1

build=${WEFT_BUILD:?run this through make check or make check-gpu}
driver=${1:-}
[[ $driver =~ ^(stand-in|gpu)$ && $# -ge 2 ]] || die "usage: run.sh stand-in|gpu PART..."
shift
[[ $1 != all ]] || set -- own contract connections programs mpi

export FI_HMEM=cuda
[[ $driver == gpu ]] || export LD_LIBRARY_PATH=$build/test/device/.libs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

# Cases would disturb each other on a GPU, whose free memory they watch, and in the guest.
runner=()
[[ $driver == gpu ]] || in_guest || runner=("$top/test/support/in_halves.sh")

devices() {
    { "$build/util/weft_info" || true; } | sed -n '/^Device memory/,/^$/p'
}

if [[ $driver == gpu ]]; then
    found=$(devices)
    [[ $found =~ CUDA\ [0-9] && $found != *stand-in* ]] || die "there is no GPU to run on: $found"
    echo "$found"
fi

# mirrored SUITE PART_OF_A_NAME...
mirrored() {
    WEFT_TEST_MEMORY=device "${runner[@]}" "$build/test/$1" "${@:2}"
}

# listed PREFIX PATTERN: the cases of contract_test.
listed() {
    local names
    mapfile -t names < <("$build/test/contract_test" --list "$1" | grep -E "$2")
    mirrored contract_test "${names[@]}"
}

# as_case NAME COMMAND...
as_case() {
    local status=0
    echo "[ RUN      ] $1"
    "${@:2}" || status=$?
    case $status in
    0) echo "[       OK ] $1" ;;
    77) echo "[  SKIPPED ] $1" ;;
    *) echo "[  FAILED  ] $1" && return 1 ;;
    esac
}

# shellcheck disable=SC2317 # as_case calls it
check_programs() {
    devices | grep -E 'cuda +ok +CUDA [0-9]+\.[0-9]+, .' &&
        FI_HMEM='' devices | grep 'FI_HMEM in the environment does not name cuda' &&
        "$build/util/weft_bench" --device --check --rounds 1 --turn 1ms --window 2 --header 16 \
            --tests latency,duplex,put,get --sizes 8,300k weft weft,FI_WEFT_LINKS=tcp |
        grep '^weft: provider .*, on .' &&
        { FI_HMEM='' "$build/util/weft_bench" --device weft 2>&1 || true; } | grep 'check .* FI_HMEM'
}

run_part() {
    case $1 in
    own) "${runner[@]}" "$build/test/device_test" ;;
    sample) listed / 'trunc|multi_rec|packed|claim|defer|fence|trigger|iovec|ranges|killed_peer_f' ;;
    contract) listed / '^(shm|tcp)/|^[^/]*$' ;;
    connections)
        mirrored endpoints_test a_connection_carries_messages a_connection_keeps_order &&
            mirrored faults_test resets_at_random_moments_lose_nothing_even_while_resuming
        ;;
    programs) as_case programs check_programs ;;
    mpi) as_case mpi "$top/test/device/open_mpi.sh" ;;
    verbs) "$build/test/device_test" verbs/ && listed verbs/ . ;;
    verbs_sample) "$build/test/device_test" verbs/one_buffer_can verbs/freed_memory_fails ;;
    *) die "$1 is not a part" ;;
    esac
}

status=0
for part; do
    run_part "$part" | sed -uE "s/^\[ +(RUN|OK|SKIPPED|FAILED) +\] /&$driver: /" || status=1
done
exit $status
