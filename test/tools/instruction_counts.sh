#!/usr/bin/env bash
# A small local message takes few instructions, no allocation and no system call.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

program=$build/test/counted_calls
messages=256 # in a batch
[[ -x $program ]] || lacking "test/counted_calls was not built; it needs cmocka"
need valgrind
[[ $(uname -m) == x86_64 && $CXX != *clang* && " $WEFT_CXXFLAGS " == *" -O"[23]" "* ]] ||
    lacking "the counts are for GCC at -O2 on x86-64"
unset FI_WEFT_LINKS

# profile NAME THREADING FUNCTIONS: leaves the profile of the cheapest batch in NAME. The others
# include warming up, or a visit of the endpoint's own thread, which can cost a system call.
profile() {
    valgrind --quiet --tool=callgrind --collect-atstart=no "--toggle-collect=$3" \
        --dump-after=end_of_batch --collect-systime=yes --compress-strings=no \
        "--callgrind-out-file=$1.batch" "$program" --alone "$2"
    cp "$(grep -H '^totals:' "$1".batch.* | sort -n -k 2 | sed -n '1s/:.*//p')" "$1"
}

# at_most NAME INSTRUCTIONS: for each message. Sets $each to what it took.
at_most() {
    local instructions calling
    read -r _ instructions _ < <(grep '^totals:' "$1")
    each=$(((instructions + messages - 1) / messages))
    echo "$1: $each instructions"
    ((each > 20)) || die "nothing was counted"
    ((each <= $2)) || die "that is more than $2"
    calling=$(awk '/^totals:/ && $3 > 0' "$1".batch.* | wc -l)
    ((calling <= 3)) || die "$calling of 12 batches made system calls"
    ! grep -E '^c?fn=.*(alloc|memalign|operator new)' "$1".batch.{3..12} || die "it allocates"
}

profile inject domain counted_inject &
profile message domain 'counted_*'
wait $!
profile one_piece one_piece counted_gather &
profile thread_safe_message safe 'counted_*'
profile two_pieces two_pieces counted_gather
wait $!

at_most inject 80
at_most message 300
at_most thread_safe_message $((each * 11 / 10))
at_most one_piece 200
at_most two_pieces $((each * 12 / 10))
