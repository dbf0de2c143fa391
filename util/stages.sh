#!/usr/bin/env bash
# Builds and tests weft in several ways, goes on after a failure, and counts the results. Each
# test program or script counts once in each stage, and so does each linter.
#
# Usage: util/stages.sh FOLDER [STAGE...]
#
#   plain    every test, built with -Werror
#   address  the suites under ASan and UBSan
#   thread   the threaded suite under TSan
#   lint     clang-format, clang-tidy and shellcheck
set -euo pipefail
. "$(dirname "$0")/common.sh"

root=${1:?usage: stages.sh FOLDER [STAGE...]}
shift
(($# > 0)) || set -- plain address thread lint

# Ranks and pollers spin, so tests run one at a time whatever a calling make was told.
unset MAKEFLAGS MAKELEVEL

passed=0 failed=() skipped=()

# tally STAGE: counts what automake recorded, and prints the logs of the failures.
tally() {
    local record name log
    while read -r record; do
        name=${record#"$root/$1/"}
        name="$1 ${name%.trs}"
        log=${record%.trs}.log
        case $(sed -n 's/^:test-result: //p' "$record") in
        PASS) passed=$((passed + 1)) ;;
        SKIP) skipped+=("$name: $(tail -n 2 "$log" | head -n 1)") ;;
        *)
            failed+=("$name")
            heading "The end of $log"
            tail -n 200 "$log"
            ;;
        esac
    done < <(find "$root/$1" -name '*.trs' | sort)
}

# run_tests STAGE CONFIGURE_OPTION [MAKE_VARIABLE...]
run_tests() {
    local stage=$1 option=$2 failed_before=${#failed[@]} status=0
    shift 2
    if ! "$util/build.sh" "$root/$stage" "$option" -- check "$@" TESTS=; then
        failed+=("$stage build")
        return
    fi
    find "$root/$stage" -name '*.trs' -delete
    make --silent -C "$root/$stage" check "$@" 2>&1 |
        sed -nE '/^(X?PASS|X?FAIL|SKIP|ERROR):|\*\*\*/p' || status=$?
    tally "$stage"
    if ((status != 0 && ${#failed[@]} == failed_before)); then
        failed+=("$stage make check")
    fi
}

run_linters() {
    local linter
    if ! "$util/build.sh" "$root/lint" -- config.h; then
        failed+=("lint configure")
        return
    fi
    for linter in lint-format lint-tidy lint-shell; do
        if quietly make --silent -C "$root/lint" "$linter"; then
            echo "PASS: $linter"
            passed=$((passed + 1))
        else
            echo "FAIL: $linter"
            failed+=("$linter")
        fi
    done
}

for stage; do
    heading "$stage"
    started=$SECONDS
    case $stage in
    plain) run_tests plain --enable-werror ;;
    address) run_tests address --with-sanitizer=address,undefined ;;
    thread)
        run_tests thread --with-sanitizer=thread \
            bin_PROGRAMS= check_PROGRAMS=test/threads_test TESTS=test/threads_test
        ;;
    lint) run_linters ;;
    *) die "$stage is not a stage; give plain, address, thread or lint" ;;
    esac
    echo "$stage took $((SECONDS - started)) s"
done

echo
((${#skipped[@]} == 0)) || printf 'skipped: %s\n' "${skipped[@]}"
((${#failed[@]} == 0)) || printf 'FAILED: %s\n' "${failed[@]}"
echo "$passed passed, ${#failed[@]} failed, ${#skipped[@]} skipped"
((${#failed[@]} == 0))
