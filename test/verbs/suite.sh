#!/usr/bin/env bash
# Runs every test of the verbs link on the adapters that are here, and goes on after a failure.
# Jobs are reported as cmocka reports a case, so that util/scripts/results.sh counts them alike.
set -euo pipefail
. "$(dirname "$0")/../../util/scripts/common.sh"
exec 2>&1

build=${WEFT_BUILD:?run this through make check or make check-verbs}
failures=0

# run_job SCRIPT [ARGUMENT...]
run_job() {
    local status=0 name="${1%.sh}${2:+ ${*:2}}"
    echo "[ RUN      ] $name"
    "$top/test/verbs/$1" "${@:2}" || status=$?
    case $status in
    0) echo "[       OK ] $name" ;;
    77) echo "[  SKIPPED ] $name" ;;
    *) echo "[  FAILED  ] $name" && failures=$((failures + 1)) ;;
    esac
}

# run_suite SUITE [PART_OF_A_NAME...]
run_suite() {
    "$build/test/$1" "${@:2}" || failures=$((failures + 1))
}

# run_slice SUITE
run_slice() {
    local names gone
    mapfile -t names < <(sed -n "/^\[$1]/,/^\[/ s|^[a-z]|verbs/&|p" "$top/test/verbs/slice.txt")
    gone=$(printf '%s\n' "${names[@]}" | grep -vxFf <("$build/test/$1" --list)) || true
    [[ -z $gone ]] || die "slice.txt names cases that do not exist: $gone"
    run_suite "$1" "${names[@]}"
}

# run_on_verbs SUITE: under emulation, gigabytes and a full run's counts would take hours.
run_on_verbs() {
    local names
    if in_guest; then
        mapfile -t names < <("$build/test/$1" --list verbs/ | grep -v _gib_)
        WEFT_TEST_FULL=0 run_suite "$1" "${names[@]}"
    else
        run_suite "$1" verbs/
    fi
}

[[ ${FI_WEFT_IFACE:-lo} != lo ]] || unset FI_WEFT_IFACE # Loopback has no adapter.
in_guest || FI_WEFT_LINKS=verbs fi_info --provider weft >/dev/null || die "weft finds no adapter"

run_job survey.sh
run_job pingpong.sh
run_job mpi.sh openmpi4 mpi_checks 2
if [[ ${WEFT_TEST_FULL:-} == 1 ]]; then
    run_job mpi.sh openmpi4 mpi_checks 4 --threads
    run_job mpi.sh openmpi4 mpi_one_sided 2
    run_job mpi.sh openmpi5 mpi_one_sided 2
    for suite in {contract,objects,situations,threads,faults,endpoints,collectives}_test; do
        run_on_verbs "$suite"
    done
else
    run_slice contract_test
    run_slice process_test
    run_slice endpoints_test
    run_slice collectives_test
fi
run_suite verbs_test # Last, since it breaks links.
((failures == 0))
