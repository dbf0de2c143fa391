#!/usr/bin/env bash
# Builds and tests weft in several ways, goes on after a failure, and counts the results. Each
# cmocka case and each script counts once in each stage, and so does each linter.
#
# Usage: util/scripts/stages.sh FOLDER [STAGE...]
#
#   plain    every test, built with -Werror
#   address  the suites under ASan and UBSan
#   thread   the threaded suite under TSan, and in a full run that of libweftgroup
#   lint     clang-format, clang-tidy, shellcheck, and each file of the provider on its own
#
# All stages are built at once, with the linters beside them, so that no core idles. Then each has the
# machine to itself: even work at idle priority takes time slices from pollers that yield.
set -euo pipefail
. "$(dirname "$0")/common.sh"

root=${1:?usage: stages.sh FOLDER [STAGE...]}
shift
(($# > 0)) || set -- plain address thread lint
stages=" $* "
for stage; do
    [[ $stage =~ ^(plain|address|thread|lint)$ ]] ||
        die "$stage is not a stage; give plain, address, thread or lint"
done

# Pollers spin, so two suites run at a time whatever a calling make was told.
unset MAKEFLAGS MAKELEVEL

# For the compilers and clang-tidy, which otherwise spend a fifth of their time on page faults.
huge_pages=glibc.malloc.hugetlb=1

mkdir -p "$root"
root=$(realpath "$root")
results=$root/results
: >"$results"
export WEFT_UNMERGED=$root/unmerged
: >"$WEFT_UNMERGED"

threaded=test/threads_test
threads_only=(bin_PROGRAMS= lib_LTLIBRARIES= noinst_LIBRARIES= noinst_LTLIBRARIES=)
[[ ${WEFT_TEST_FULL:-} != 1 ]] || threaded+=" test/group_test"
threads_only+=("check_PROGRAMS=$threaded" "TESTS=$threaded")

# record PASS|FAIL NAME
record() {
    echo "$1: $2"
    echo "$1 $stage: $2" >>"$results"
}

# In a slice, the programs and the API's suites are not compiled a second time for ASan. That still
# watches every access of the libraries', and every buffer that they allocate.
reuses_callers() {
    [[ ${WEFT_TEST_FULL:-} != 1 && $stages == *" plain "* ]]
}

# configure OPTIMIZATION [OPTION...]: goes on in the stage's folder.
# Line tables (-g1) are all that a backtrace needs, and they compile much faster than -g.
configure() {
    local flags="$1 -g1"
    # On a merged file, GCC spends a tenth of its time collecting garbage.
    [[ ${CXX:-} == *clang* ]] || flags+=" --param=ggc-min-heapsize=524288"
    # It also takes the included parts of one for headers, in which anonymous types are suspect.
    [[ ${CXX:-} == *clang* || ${WEFT_TEST_FULL:-} == 1 ]] || flags+=" -Wno-subobject-linkage"
    mkdir -p "$root/$stage"
    cd "$root/$stage"
    quietly "$top/configure" "${@:2}" "CXXFLAGS=$flags"
}

# compile MAKE_ARGUMENT...: tries again for as long as the errors may have come from merging.
compile() {
    local errors
    until errors=$(GLIBC_TUNABLES=$huge_pages LC_ALL=C \
        make --silent --keep-going -j"$(nproc)" "$@" 2>&1); do
        "$util/scripts/merge.sh" separate <<<"$errors" || die "$errors"
    done
}

build_plain() {
    rm -rf "$root"/plain/{prov,test,util} # make cannot tell that a file has moved to another group.
    configure -O2 --enable-werror
    "$util/scripts/merge.sh" write prov test util
    compile check TESTS=
}

# configure_sanitized SANITIZERS
configure_sanitized() {
    rm -rf "${root:?}/$stage"
    local optimization=-Og CXX=${CXX:-g++}
    # A slice would spend far longer in GCC than in the tests.
    [[ ${WEFT_TEST_FULL:-} == 1 ]] || optimization=-O0 CXX=clang++
    configure $optimization "--with-sanitizer=$1" --disable-dependency-tracking "CXX=$CXX"
    "$util/scripts/merge.sh" write prov test util
}

build_address() {
    configure_sanitized address,undefined
    if ! reuses_callers; then
        compile check TESTS=
        return
    fi
    cat >callees.mk <<'END'
generated: $(BUILT_SOURCES)
objects := $(foreach name,$(filter %_OBJECTS,$(.VARIABLES)),$($(name)))
callees: $(plugin_LTLIBRARIES) $(lib_LTLIBRARIES) $(filter-out test/contract/% test/faults/% test/verbs/% util/%,$(objects))
END
    compile --file=Makefile --file=callees.mk generated
    compile --file=Makefile --file=callees.mk callees
}

link_callers() {
    local name
    for name in .dirstamp '*.o'; do # An object must be newer than the stamps of its folder.
        (cd "$root/plain" &&
            find test/{contract,faults,verbs} util ! -path 'util/group/*' -name "$name" -exec cp --parents -t ../address {} +)
    done
    cd "$root/address"
    compile check TESTS=
}

build_thread() {
    configure_sanitized thread
    compile check "${threads_only[@]}" TESTS=
}

build_lint() {
    configure -O0 --disable-dependency-tracking
    run_linters >findings 2>&1
}

# start FUNCTION: runs a step of the stage's build in the background. A failure is recorded.
start() {
    (
        trap - INT # Background jobs would otherwise go on after Ctrl-C.
        trap '(($? == 0)) || record FAIL "build of $stage"' EXIT
        "$1"
    ) &
}

is_built() {
    ! grep -q "^FAIL $1: build" "$results"
}

# run_tests [MAKE_VARIABLE...]
run_tests() {
    local folder=$root/$stage status=0
    make --silent -j2 -C "$folder" check "$@" 2>&1 |
        sed -unE '/^(X?PASS|X?FAIL|SKIP|ERROR):|No rule to make/p' || status=$?
    "$util/scripts/results.sh" "$folder" | sed "s/ / $stage: /" >>"$results"
    if ((status != 0)) && ! grep -q "^FAIL $stage: " "$results"; then
        record FAIL "make check"
    fi
}

run_linters() {
    local linter
    for linter in lint-format lint-shell lint-includes lint-tidy; do
        if GLIBC_TUNABLES=$huge_pages nice make --silent -C "$root/lint" $linter; then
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
builders=()
for stage; do
    start "build_$stage"
    [[ $stage == lint ]] || builders+=($!)
done
((${#builders[@]} == 0)) || wait "${builders[@]}" || true # A failure has been recorded.
if [[ $stages == *" address "* ]] && reuses_callers && is_built address; then
    stage=address
    start link_callers
fi
wait
echo "($SECONDS s)"

for stage; do
    is_built "$stage" || continue
    heading "Stage $stage"
    started=$SECONDS
    case $stage in
    plain | address) run_tests ;;
    thread) run_tests "${threads_only[@]}" ;;
    lint) cat "$root/lint/findings" ;;
    esac
    echo "($((SECONDS - started)) s)"
done

heading Results
sed '/^PASS /d' "$results" | sort --stable --reverse --key=1,1
echo "$(count PASS) passed, $(count FAIL) failed, $(count SKIP) skipped"
(($(count FAIL) == 0 && $(count PASS) > 0))
