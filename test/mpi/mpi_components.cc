// Checks what weft's components for Open MPI do themselves, beyond mpi_checks and mpi_one_sided.
//
// Usage: mpi_components [--threads] [--large]

#include "components/collectives.h"
#include "components/communicators.h"
#include "components/datatypes.h"
#include "components/messages.h"
#include "components/windows.h"

int main(int argc, char** argv)
{
    if (argc == 2 && std::string_view{argv[1]} == spawned_option)
        return serve_parents(argc, argv);
    if (argc == 2 && std::string_view{argv[1]} == hasty_option)
        return tell_parents_and_end(argc, argv);
    own_path = argv[0];
    // A profiler starts the tool interface first, which makes Open MPI read its settings early.
    if (int level = 0; argc > 1)
        MPI_T_init_thread(MPI_THREAD_MULTIPLE, &level);
    start(argc, argv);
    for (const Check& each : {NAMED(first_long_message_finds_its_pages),
                              NAMED(every_send_mode),
                              NAMED(a_burst_has_left_after_waitall),
                              NAMED(buffered_send_reuses_room),
                              NAMED(buffered_send_needs_room),
                              NAMED(persistent_receive_can_be_cancelled),
                              NAMED(freed_requests_go_on),
                              NAMED(tags_have_their_full_range),
                              NAMED(sends_wait_in_order_for_room),
                              NAMED(counters_are_variables),
                              NAMED(datatypes_move_as_they_pack),
                              NAMED(freed_communicator_leaves_no_message),
                              NAMED(communicators_pass_16_bits),
                              NAMED(intercommunicator),
                              NAMED(spawn),
                              NAMED(child_may_end_before_it_is_heard),
                              NAMED(reductions),
                              NAMED(reductions_of_every_type),
                              NAMED(first_collective_does_not_block),
                              NAMED(messages_move_during_a_collective),
                              NAMED(forms_keep_no_common_order),
                              NAMED(duplicating_goes_on_beside_collectives),
                              NAMED(unused_communicator_joins_no_group),
                              NAMED(mismatched_collective_fails),
                              NAMED(shared_window),
                              NAMED(pairs_accumulate_atomically),
                              NAMED(odd_addresses_accumulate_atomically),
                              NAMED(lock_all_excludes_a_writer),
                              NAMED(wrong_accesses_are_refused)})
        run(each);
    if (threads)
        run(NAMED(threads_join_groups_in_any_order));
    // Programs do leave windows for MPI_Finalize to free.
    MPI_Win unfreed;
    MPI_Win_create(&rank, sizeof rank, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &unfreed);
    finish();
}
