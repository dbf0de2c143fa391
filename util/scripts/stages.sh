#!/usr/bin/env bash
# Builds and tests weft in several ways, goes on after a failure, and counts the results. Each
# cmocka case and each script counts once in each stage, and so does each linter.
#
# Usage: util/scripts/stages.sh FOLDER [STAGE...]
#
#   plain    every test, built with -Werror
#   address  the suites under ASan and UBSan
#   thread   the threaded suite and that of libweftgroup under TSan
#   lint     clang-format, clang-tidy, shellcheck, ruff, mypy, and each file on its own
#
# clang builds the sanitized stages in a quarter of the time that GCC takes. CXX chooses another.
#
# All stages are built at once, with the linters beside them, so that no core idles. Then each has the
# machine to itself: even work at idle priority takes time slices from pollers that yield.
set -euo pipefail
. "$(dirname "$0")/common.sh"

root=${1:?usage: stages.sh FOLDER [STAGE...]}
shift
(($# > 0)) || set -- plain address thread lint
for stage; do
    [[ $stage =~ ^(plain|address|thread|lint)$ ]] ||
        die "$stage is not a stage; give plain, address, thread or lint"
done

# A suite sleeps for much of its time and spins for the rest, so three run at once, whatever a
# calling make was told.
unset MAKEFLAGS MAKELEVEL

mkdir -p "$root"
root=$(realpath "$root")
results=$root/results
: >"$results"

with_torch=()
[[ ! -x $torch_python ]] || with_torch=("--with-torch=$torch_python")

threaded="test/threads_test test/group_test"
threads_only=(bin_PROGRAMS= lib_LTLIBRARIES= noinst_LIBRARIES= noinst_LTLIBRARIES=
    "check_PROGRAMS=$threaded" "TESTS=$threaded")

# record PASS|FAIL NAME
record() {
    echo "$1: $2"
    echo "$1 $stage: $2" >>"$results"
}

# build COMPILER OPTIMIZATION BUILD_SH_ARGUMENT...
# Line tables (-g1) are all that a backtrace needs, and they compile much faster than -g.
build() {
    local flags="$2 -g1"
    # On a merged file, GCC spends a tenth of its time collecting garbage.
    [[ $1 == *clang* ]] || flags+=" --param=ggc-min-heapsize=524288"
    "$util/scripts/build.sh" "$root/$stage" --enable-all-tests "CXX=$1" "CXXFLAGS=$flags" "${@:3}"
}

build_plain() {
    build "${CXX:-g++}" -O2 --enable-werror "${with_torch[@]}" -- --keep-going check TESTS=
}

build_address() {
    build "${CXX:-clang++}" -O0 --with-sanitizer=address,undefined -- check TESTS=
}

build_thread() {
    build "${CXX:-clang++}" -O0 --with-sanitizer=thread -- check "${threads_only[@]}" TESTS=
}

build_lint() {
    build "${CXX:-g++}" -O0 --disable-dependency-tracking "${with_torch[@]}" -- config.h
    run_linters >"$root/lint/findings" 2>&1
}

# Builds the stage in the background. A failure is recorded.
start_build() {
    (
        trap - INT # Background jobs would otherwise go on after Ctrl-C.
        trap '(($? == 0)) || record FAIL "build of $stage"' EXIT
        "build_$stage"
    ) &
}

is_built() {
    ! grep -q "^FAIL $1: build" "$results"
}

# run_tests [MAKE_VARIABLE...]
run_tests() {
    local folder=$root/$stage status=0
    find "$folder" -name '*.trs' -delete # They may be of tests that no longer exist.
    make --silent -j3 -C "$folder" check "$@" 2>&1 |
        sed -unE '/^(X?PASS|X?FAIL|SKIP|ERROR):|No rule to make/p' || status=$?
    "$util/scripts/results.sh" "$folder" | sed "s/ / $stage: /" >>"$results"
    if ((status != 0)) && ! grep -q "^FAIL $stage: " "$results"; then
        record FAIL "make check"
    fi
}

run_linters() {
    local linter
    for linter in lint-format lint-shell lint-python lint-includes lint-tidy; do
        if [[ $linter == lint-python && ! -x $torch_python && ${CI:-} != true ]]; then
            record SKIP "$linter: its programs come from micromamba"
        elif GLIBC_TUNABLES=glibc.malloc.hugetlb=1 nice make --silent -C "$root/lint" $linter; then
            record PASS $linter
        else
            record FAIL $linter
        fi
    done
}

count() {
    grep -c "^$1 " "$results" || true
}

heading Building
bootstrap
for stage; do
    start_build
done
wait
echo "($SECONDS s)"

for stage; do
    is_built "$stage" || continue
    heading "Stage $stage"
    started=$SECONDS
    case $stage in
    plain | address) run_tests ;;
    thread) run_tests "${threads_only[@]}" "LOG_FLAGS=$top/test/support/in_halves.sh" ;;
    lint) cat "$root/lint/findings" ;;
    esac
    echo "($((SECONDS - started)) s)"
done

heading Results
sed '/^PASS /d' "$results" | sort --stable --reverse --key=1,1
echo "$(count PASS) passed, $(count FAIL) failed, $(count SKIP) skipped"
(($(count FAIL) == 0 && $(count PASS) > 0))
