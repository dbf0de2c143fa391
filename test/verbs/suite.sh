#!/usr/bin/env bash
# Runs tests of the verbs link on the adapters that are here, and goes on after a failure.
# Jobs are reported as cmocka reports a case, so that util/scripts/results.sh counts them alike.
#
# Usage: suite.sh [PART...]    (default: jobs shared_cases verbs_test)
#
#   jobs          weft_info, fi_pingpong and an MPI job
#   long_jobs     MPI with threads, and its one-sided calls
#   shared_cases  the cases in shared_cases.txt
#   verbs_test    what is particular to the link; give it last, since it breaks links
#   SUITE         the verbs cases of another suite, such as contract_test
#   all           all of these
set -euo pipefail
. "$(dirname "$0")/../../util/scripts/common.sh"
exec 2>&1

build=${WEFT_BUILD:?run this through make check or make check-verbs}
failures=0

# run_job SCRIPT [ARGUMENT...]
run_job() {
    local status=0 name="${1%.sh}${2:+ ${*:2}}"
    echo "[ RUN      ] $name"
    timeout --verbose 1200 "$top/test/verbs/$1" "${@:2}" || status=$?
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

run_shared_cases() {
    local suite names list=$top/test/verbs/shared_cases.txt
    for suite in {contract,process,endpoints,collectives}_test; do
        mapfile -t names < <(sed -n "/^\[$suite]/,/^\[/ s|^[a-z]|verbs/&|p" "$list")
        run_suite "$suite" "${names[@]}"
    done
}

# run_on_verbs SUITE: under emulation, gigabytes and the counts of a soak would take hours.
run_on_verbs() {
    local names
    if in_guest; then
        mapfile -t names < <("$build/test/$1" --list verbs/ | grep -v _gib_)
        env -u WEFT_SOAK_SEED "$build/test/$1" "${names[@]}" || failures=$((failures + 1))
    else
        run_suite "$1" verbs/
    fi
}

[[ ${FI_WEFT_IFACE:-lo} != lo ]] || unset FI_WEFT_IFACE # Loopback has no adapter.
in_guest || FI_WEFT_LINKS=verbs fi_info --provider weft >/dev/null || die "weft finds no adapter"

(($# > 0)) || set -- jobs shared_cases verbs_test
[[ $1 != all ]] ||
    set -- jobs long_jobs {contract,objects,process,threads,faults,endpoints,collectives,verbs}_test
for part; do
    case $part in
    jobs)
        run_job survey.sh
        run_job pingpong.sh
        run_job mpi.sh openmpi4 mpi_checks 2
        ;;
    long_jobs)
        run_job mpi.sh openmpi4 mpi_checks 4 --threads
        run_job mpi.sh openmpi4 mpi_one_sided 2
        run_job mpi.sh openmpi5 mpi_one_sided 2
        ;;
    shared_cases) run_shared_cases ;;
    verbs_test) run_suite verbs_test ;;
    *_test) run_on_verbs "$part" ;;
    *) die "$part is not a part" ;;
    esac
done
((failures == 0))
