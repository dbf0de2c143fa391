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

# Pollers spin, so two suites run at a time whatever a calling make was told.
unset MAKEFLAGS MAKELEVEL

mkdir -p "$root"
root=$(realpath "$root")
results=$root/results
: >"$results"

# record PASS|FAIL NAME
record() {
    echo "$1: $2"
    echo "$1 $stage: $2" >>"$results"
}

# Makes the merged mirror of the sources, once for all stages. Only the plain stage builds the
# sources as users do, so that is the one to notice a missing #include.
mirror=$root/lint/build-merged merged=
merge_sources() {
    [[ -z $merged ]] || return 0
    if ! "$util/build.sh" "$root/lint" -- build-merged; then
        record FAIL merge
        return 1
    fi
    merged=yes
}

# run_tests SOURCE_TREE CONFIGURE_OPTION OPTIMIZATION [MAKE_VARIABLE...]
# Line tables (-g1) are all that a backtrace needs, and they compile much faster than -g.
run_tests() {
    local folder=$root/$stage tree=$1 options=("$2" "CXXFLAGS=$3 -g1") status=0
    shift 3
    if ! "$tree/util/build.sh" "$folder" "${options[@]}" -- check "$@" TESTS=; then
        record FAIL build
        return
    fi
    find "$folder" -name '*.trs' -delete
    make --silent -j2 -C "$folder" check "$@" 2>&1 |
        sed -unE '/^(X?PASS|X?FAIL|SKIP|ERROR):|No rule to make/p' || status=$?
    "$util/results.sh" "$folder" | sed "s/ / $stage: /" >>"$results"
    if ((status != 0)) && ! grep -q "^FAIL $stage: " "$results"; then
        record FAIL "make check"
    fi
}

# In a slice, what stands on the public API is not compiled a second time for ASan. That still
# watches every access of the provider's, and every buffer that they allocate.
reuse_callers() {
    [[ ${WEFT_TEST_FULL:-} != 1 ]] && grep -q '^PASS plain: ' "$results" || return 0
    mkdir "$root/$stage"
    local name
    for name in .dirstamp '*.o'; do # An object must be newer than the stamps of its folder.
        (cd "$root/plain" &&
            find test/api util -name "$name" -exec cp --parents -t "../$stage" {} +)
    done
}

# run_sanitized SANITIZERS [MAKE_VARIABLE...]
run_sanitized() {
    merge_sources || return 0
    # make cannot tell that a file has moved to another group.
    rm -rf "${root:?}/$stage"
    [[ $stage != address ]] || reuse_callers
    run_tests "$mirror" "--with-sanitizer=$1" -O1 "${@:2}"
}

run_linters() {
    local linter
    merge_sources || return 0
    for linter in lint-format lint-shell lint-tidy; do
        if make --silent -C "$root/lint" --assume-old=build-merged $linter; then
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
    plain) run_tests "$top" --enable-werror -O2 ;;
    address) run_sanitized address,undefined ;;
    thread)
        run_sanitized thread bin_PROGRAMS= check_PROGRAMS=test/threads_test TESTS=test/threads_test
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
