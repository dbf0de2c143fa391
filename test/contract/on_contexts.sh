#!/usr/bin/env bash
# The contract holds for the contexts of a scalable endpoint, and for shared contexts, too.
#
# Usage: on_contexts.sh [PART_OF_A_NAME...]
set -euo pipefail

suites=${WEFT_BUILD:?run this test through make check}/test
in_halves=$(dirname "$0")/../support/in_halves.sh
status=0

# run_on KIND SUITE [PART_OF_A_NAME...]: the cases get the kind's name in the results.
run_on() {
    WEFT_TEST_ENDPOINT=$1 "$in_halves" "$suites/$2" "${@:3}" 2>&1 |
        sed -uE "s/^\[ RUN      \] /&$1 /" || status=1
}

run_on scalable contract_test "$@"
run_on shared contract_test "$@"
run_on shared collectives_test shm/every_collective layouts_mix
exit $status
