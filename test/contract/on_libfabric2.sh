#!/usr/bin/env bash
# The contract suite passes on libfabric 2.6 too, with the same binaries.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

suite=$build/test/contract_test
[[ -x $suite ]] || lacking "the contract suite was not built; it needs cmocka"
use_libfabric conda

"${with_libfabric[@]}" ldd "$suite" | grep -F "$cache/openmpi5/lib/libfabric.so.1" ||
    die "the suite does not load libfabric 2.6"
"${with_libfabric[@]}" "$top/test/support/in_halves.sh" "$suite"
"${with_libfabric[@]}" "$build/test/objects_test" hints_that_came_with_libfabric_2 2>&1 | tee out
! grep -q SKIPPED out || die "the hints of libfabric 2 were not tried"
