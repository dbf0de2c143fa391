#!/usr/bin/env bash
# Looks for rare faults for a given time, from a fresh seed. The fuzzers get a quarter of the time,
# and the simulator another. In the rest, the other tests run in random order with their long counts.
# The test that is under way when its time is up is stopped, and counts as not run.
#
# Usage, through "make soak": [WEFT_SOAK_SEED=N] soak.sh SECONDS SUITE_OR_SCRIPT...
set -euo pipefail
. "$(dirname "$0")/../util/scripts/common.sh"

[[ ${1:-} =~ ^[1-9][0-9]*$ ]] || die "give SOAK_SECONDS as a number of seconds, not '${1:-}'"
budget=$1
shift
cd "${WEFT_BUILD:?run this through make soak}"
unset MAKEFLAGS MAKELEVEL
export WEFT_SOAK_SEED=${WEFT_SOAK_SEED:-$((SRANDOM % 1000000000))}

longest_test=1800 # seconds
log=$PWD/soak.log
passed=0 failed=0 skipped=0
trap 'jobs -p | xargs -r kill' EXIT # timeout takes a test out of the reach of Ctrl-C.

# run END LIMIT COMMAND: counts the result. A test fails if it takes LIMIT seconds. If this script's
# second END comes first, the test is stopped and this function fails.
run() {
    local status=0 left=$(($1 - SECONDS)) command=$3
    ((left > 0)) || return 1
    timeout --verbose --kill-after=10 $((left < $2 ? left : $2)) bash -c "$command" &>"$log" </dev/null &
    wait $! || status=$?
    if (((status == 124 || status == 137) && SECONDS >= $1)); then
        echo "stopped after $left s: $command"
        return 1
    elif ((status != 0 && status != 77)); then
        failed=$((failed + 1))
        tail -n 60 "$log"
        echo "FAIL: WEFT_SOAK_SEED=$WEFT_SOAK_SEED $command"
    elif ((status == 77)) || grep -qF '[  PASSED  ] 0 test' "$log"; then
        skipped=$((skipped + 1))
        echo "SKIP: $command: $(sed -n 's/^skipped: //p; T; q' "$log")"
    else
        passed=$((passed + 1))
    fi
}

# run_until SECOND COMMAND...: in an order that the seed decides, and then again with the next seed.
run_until() {
    local order command count=0
    (($# > 1)) || return 0
    while true; do
        echo "WEFT_SOAK_SEED=$WEFT_SOAK_SEED"
        mapfile -t order < <(printf '%s\n' "${@:2}" |
            awk 'BEGIN { srand(ENVIRON["WEFT_SOAK_SEED"]) } { print rand(), $0 }' | sort | cut -d ' ' -f 2-)
        for command in "${order[@]}"; do
            run "$1" $longest_test "$command" || break 2
            count=$((count + 1))
        done
        WEFT_SOAK_SEED=$((WEFT_SOAK_SEED + 1000000)) # No case takes more seeds than that.
    done
    echo "$count runs of $(($# - 1)) tests"
}

simulations=() others=()
for test; do
    if [[ $test == *.sh ]]; then
        others+=("${top@Q}/$test")
        continue
    fi
    cases=$("$test" --list)
    for name in $cases; do
        if [[ $test == test/engine_test ]]; then simulations+=("$test $name"); else others+=("$test $name"); fi
    done
done
if [[ -x test/verbs_test ]]; then
    others+=("${top@Q}/test/verbs/in_guest.sh "{jobs,long_jobs,{contract,objects,process,threads,faults,endpoints,collectives,verbs}_test})
fi
for folder in "$top"/{prov/weft,util,test}/*/; do
    [[ -z $(find "$folder" -name '*.cc') ]] || others+=("make lint-tidy TIDY_DEEP=${folder#"$top/"}")
done

heading "Fuzzers, from WEFT_SOAK_SEED=$WEFT_SOAK_SEED"
# The six fuzzers run two at a time.
turns=3 limit=$((longest_test + budget)) # They stop by themselves, so only a hang meets a limit.
run $((2 * limit)) $limit "WEFT_FUZZ_SECONDS=$((budget / 4 / turns + 1)) ${top@Q}/test/fuzz/fuzz.sh"
((passed == 0)) || cat "$log"
heading Simulator
run_until $((SECONDS + (budget - SECONDS) / 3)) "${simulations[@]}"
heading "Suites, jobs, the verbs link and the analyzer"
run_until "$budget" "${others[@]}"

heading Results
echo "$passed passed, $failed failed, $skipped skipped, in $SECONDS s"
((failed == 0 && passed > 0))
