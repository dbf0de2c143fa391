#!/usr/bin/env bash
# Runs tests of the verbs link on the adapters that are here, and goes on after a failure.
# Jobs are reported as cmocka reports a case, so that util/scripts/results.sh counts them alike.
#
# Usage: suite.sh [PART...]    (default: jobs shared_cases kind_cases device_cases verbs_test)
#
#   jobs          weft_info, fi_pingpong and an MPI job
#   long_jobs     MPI with threads, and its one-sided calls
#   shared_cases  the cases in shared_cases.txt
#   kind_cases    on each other kind of adapter, its cases in kind_cases.txt
#   KIND          the verbs cases of contract_test, on one of those kinds: siw, which needs the guest
#                 and the module (see guest.sh), or what the shim makes of the adapters here: no-srq,
#                 no-windows, relaxed-only or coherent-atomics
#   KIND_cases    that kind's cases in kind_cases.txt
#   device_cases  some cases on device memory, with the stand-in for CUDA's driver
#   device        all of them
#   verbs_test    what is particular to the link; give it last, since it breaks links
#   SUITE         the verbs cases of another suite, such as contract_test
#   all           all of these
set -euo pipefail
. "$(dirname "$0")/../../util/scripts/common.sh"
exec 2>&1

build=${WEFT_BUILD:?run this through make check or make check-verbs}
kinds=(no-srq no-windows relaxed-only coherent-atomics siw)
shim=$build/test/.libs/libweft_shim.so
preload=()
failures=0

# conclude NAME STATUS
conclude() {
    case $2 in
    0) echo "[       OK ] $1" ;;
    77) echo "[  SKIPPED ] $1" ;;
    *) echo "[  FAILED  ] $1" && failures=$((failures + 1)) ;;
    esac
}

# run_job SCRIPT [ARGUMENT...]
run_job() {
    local status=0 name="${1%.sh}${2:+ ${*:2}}"
    echo "[ RUN      ] $name"
    timeout --verbose 1200 "$top/test/verbs/$1" "${@:2}" || status=$?
    conclude "$name" $status
}

# run_suite SUITE [PART_OF_A_NAME...]
run_suite() {
    "${preload[@]}" "$build/test/$1" "${@:2}" || failures=$((failures + 1))
}

# run_listed SUITE LIST SECTION
run_listed() {
    local names
    mapfile -t names < <(sed -n "/^\[$3]/,/^\[/ s|^[a-z]|verbs/&|p" "$top/test/verbs/$2")
    run_suite "$1" "${names[@]}"
}

run_shared_cases() {
    local suite
    for suite in {contract,process,endpoints,collectives}_test; do
        run_listed "$suite" shared_cases.txt "$suite"
    done
}

# run_on_verbs SUITE: under emulation, gigabytes and the counts of a soak would take hours.
run_on_verbs() {
    local names
    if in_guest; then
        mapfile -t names < <("$build/test/$1" --list verbs/ | grep -v _gib_)
        env -u WEFT_SOAK_SEED "${preload[@]}" "$build/test/$1" "${names[@]}" ||
            failures=$((failures + 1))
    else
        run_suite "$1" verbs/
    fi
}

# Runs a command with the guest's devices replaced, and then the cases that need iWARP. A kernel
# without siw is no failure even in CI, since Debian's is one.
on_siw() {
    local status=0 devices=$top/test/verbs/guest_devices.sh
    echo "[ RUN      ] devices"
    if in_guest; then
        "$devices" siw || status=$?
    else
        echo "skipped: siw is set up only in the guest" && status=77
    fi
    conclude devices $status
    ((status == 0)) || return 0
    "$@"
    run_suite verbs_test on_iwarp
    "$devices" "${WEFT_GUEST_DRIVER:-rxe}" || failures=$((failures + 1))
}

# as_kind KIND COMMAND...: for a subshell, since it changes the variables.
as_kind() {
    failures=0
    if [[ $1 == siw ]]; then
        on_siw "${@:2}"
    else
        preload=(env "WEFT_TEST_ADAPTER=$1" "LD_PRELOAD=$shim")
        "${@:2}"
    fi
    ((failures == 0))
}

# on_kind KIND COMMAND...: puts the kind before the name of each case that the command runs.
on_kind() {
    as_kind "$@" 2>&1 | sed -uE "s/^\[ +(RUN|OK|SKIPPED|FAILED) +\] /&$1: /" ||
        failures=$((failures + 1))
}

run_kind_cases() {
    local kind
    for kind; do
        on_kind "$kind" run_listed contract_test kind_cases.txt "$kind"
    done
}

is_kind() {
    [[ " ${kinds[*]} " == *" $1 "* ]]
}

[[ ${FI_WEFT_IFACE:-lo} != lo ]] || unset FI_WEFT_IFACE # Loopback has no adapter.
in_guest || FI_WEFT_LINKS=verbs fi_info --provider weft >/dev/null || die "weft finds no adapter"

# The loader would only warn, and the cases would pass on the adapter as it is.
[[ -f $shim ]] || die "$shim has not been built"

(($# > 0)) || set -- jobs shared_cases kind_cases device_cases verbs_test
[[ $1 != all ]] ||
    set -- jobs long_jobs {contract,objects,process,threads,faults,endpoints,collectives}_test \
        "${kinds[@]}" device verbs_test
for part; do
    case $part in
    jobs)
        run_job survey.sh
        run_job pingpong.sh
        run_job report.sh
        run_job mpi.sh openmpi4 mpi_checks 2
        ;;
    long_jobs)
        run_job mpi.sh openmpi4 mpi_checks 4 --threads
        run_job mpi.sh openmpi4 mpi_one_sided 2
        run_job mpi.sh openmpi5 mpi_one_sided 2
        ;;
    shared_cases) run_shared_cases ;;
    device_cases) "$top/test/device/run.sh" stand-in verbs_sample || failures=$((failures + 1)) ;;
    device) "$top/test/device/run.sh" stand-in verbs || failures=$((failures + 1)) ;;
    verbs_test) run_suite verbs_test ;;
    *_test) run_on_verbs "$part" ;;
    kind_cases) run_kind_cases "${kinds[@]}" ;;
    *)
        is_kind "${part%_cases}" || die "$part is not a part"
        if is_kind "$part"; then
            on_kind "$part" run_on_verbs contract_test
        else
            run_kind_cases "${part%_cases}"
        fi
        ;;
    esac
done
((failures == 0))
