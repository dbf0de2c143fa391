#!/usr/bin/env bash
# The contract holds for the contexts of a scalable endpoint, and for shared contexts, too.
set -euo pipefail

suite=${WEFT_BUILD:?run this test through make check}/test/contract_test
slice=(
    shm/mixed_sizes_match_in_the_order_sent
    shm/large_messages_are_packed_too
    shm/a_peek_with_discard_drops_one_message_and_completes_its_send
    shm/accesses_are_counted_by_kind_at_both_ends_and_on_their_region
    shm/failed_messages_are_errors_and_each_ends_one_wait
    shm/a_relay_of_triggers_runs_while_its_application_makes_no_call
    shm/separate_queues_each_get_their_own_direction
    tcp/a_sleeping_target_serves_a_sleeping_initiator
    tcp/a_killed_peer_fails_what_was_aimed_at_it_and_nothing_else
    tcp/close_delivers_the_sends_that_it_accepted
    tcp/close_leaves_no_descriptor_or_thread_behind
)
[[ ${WEFT_TEST_FULL:-} != 1 ]] || slice=("")

# A name that matches nothing fails on its own, where among others it would go unnoticed.
for name in "${slice[@]}"; do
    "$suite" --list "$name" >/dev/null
done

status=0
for build in scalable shared; do
    # The plain suite covers the full sizes. The cases get the build's name in the results.
    WEFT_TEST_FULL=0 WEFT_TEST_ENDPOINT=$build "$suite" "${slice[@]}" 2>&1 |
        sed -uE "s/^\[ RUN      \] /&$build /" || status=1
done
WEFT_TEST_FULL=0 WEFT_TEST_ENDPOINT=shared "${suite%/*}/collectives_test" \
    shm/every_collective layouts_mix 2>&1 | sed -uE "s/^\[ RUN      \] /&shared /" || status=1
exit $status
