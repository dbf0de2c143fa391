#!/usr/bin/env bash
# A case of each kind on contexts, for "make check" and the sanitizers. on_contexts.sh runs them all.
exec "$(dirname "$0")/on_contexts.sh" \
    shm/mixed_sizes_match_in_the_order_sent \
    shm/large_messages_are_packed_too \
    shm/a_peek_with_discard_drops_one_message_and_completes_its_send \
    shm/accesses_are_counted_by_kind_at_both_ends_and_on_their_region \
    shm/failed_messages_are_errors_and_each_ends_one_wait \
    shm/a_relay_of_triggers_runs_while_its_application_makes_no_call \
    shm/separate_queues_each_get_their_own_direction \
    tcp/a_sleeping_target_serves_a_sleeping_initiator \
    tcp/a_killed_peer_fails_what_was_aimed_at_it_and_nothing_else \
    tcp/close_delivers_the_sends_that_it_accepted \
    tcp/close_leaves_no_descriptor_or_thread_behind
