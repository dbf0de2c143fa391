#!/usr/bin/env bash
# Builds and tests weft in several ways, goes on after a failure, and counts the results. Each
# cmocka case and each script counts once in each stage, and so does each linter.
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

mkdir -p "$root"
results=$root/results
: >"$results"

# record PASS|FAIL NAME
record() {
    echo "$1: $2"
    echo "$1 $stage: $2" >>"$results"
}

# run_tests CONFIGURE_OPTION OPTIMIZATION [MAKE_VARIABLE...]
# Line tables (-g1) are all that a backtrace needs, and they compile much faster than -g.
run_tests() {
    local folder=$root/$stage options=("$1" "CXXFLAGS=$2 -g1") status=0
    shift 2
    if ! "$util/build.sh" "$folder" "${options[@]}" -- check "$@" TESTS=; then
        record FAIL build
        return
    fi
    find "$folder" -name '*.trs' -delete
    make --silent -C "$folder" check "$@" 2>&1 |
        sed -unE '/^(X?PASS|X?FAIL|SKIP|ERROR):|No rule to make/p' || status=$?
    "$util/results.sh" "$folder" | sed "s/ / $stage: /" >>"$results"
    if ((status != 0)) && ! grep -q "^FAIL $stage: " "$results"; then
        record FAIL "make check"
    fi
}

run_linters() {
    local folder=$root/$stage linter
    if ! "$util/build.sh" "$folder" -- config.h; then
        record FAIL configure
        return
    fi
    for linter in lint-format lint-shell lint-tidy; do
        if quietly make --silent -C "$folder" $linter; then
            record PASS $linter
        else
            record FAIL $linter
        fi
    done
}

count() {
    grep -c "^$1 " "$results" || true
}

for stage; do
    heading "Stage $stage"
    started=$SECONDS
    case $stage in
    plain) run_tests --enable-werror -O2 ;;
    address) run_tests --with-sanitizer=address,undefined -O1 ;;
    thread)
        run_tests --with-sanitizer=thread -O1 \
            bin_PROGRAMS= check_PROGRAMS=test/threads_test TESTS=test/threads_test
        ;;
    lint) run_linters ;;
    *) die "$stage is not a stage; give plain, address, thread or lint" ;;
    esac
    echo "($((SECONDS - started)) s)"
done

heading Results
sed '/^PASS /d' "$results" | sort --stable --reverse --key=1,1
echo "$(count PASS) passed, $(count FAIL) failed, $(count SKIP) skipped"
(($(count FAIL) == 0 && $(count PASS) > 0))
