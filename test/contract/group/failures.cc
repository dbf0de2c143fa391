// Ranks that die or leave, and links that break.
#include "ranks.h"

#include <csignal>

#include <thread>

namespace weft::test {

namespace {

// Each rank takes steps until the victim has been killed in the middle of them. All others get an
// error that names it, and go on as a group of their own.
void survive(int size, int victim,
             const std::function<void(Group&, const std::function<void()>&)>& work)
{
    const std::string tracker = free_tracker_address();
    Job job{static_cast<std::size_t>(size), [&](Rank& process) {
                const int rank = static_cast<int>(process.index);
                Group group = Group::join(tracker, rank, size);
                const Error error =
                    throws(Cause::died, {"rank " + std::to_string(victim) + " is lost"}, [&] {
                        work(group, [&, is_first = true]() mutable {
                            if (std::exchange(is_first, false))
                                process.launcher.signal();
                        });
                    });
                CHECK(blames(error, {victim}));

                group = group.survivors();
                CHECK_EQ(group.size(), size - 1);
                CHECK_EQ(group.rank(), rank - (rank > victim));
                check_carries_on(group);
            }};
    for (int rank = 0; rank < size; ++rank)
        job[rank].await();
    CHECK(job[victim].kill());
    for (int rank = 0; rank < size; ++rank) {
        if (rank != victim)
            job[rank].join();
    }
}

} // namespace

GROUP_TEST(a_rank_killed_in_a_collective_fails_all_others_who_then_go_on)
{
    for (const int victim : {0, 3})
        survive(5, victim, [](Group& group, const auto& has_started) {
            std::vector<float> values(300'000);
            try {
                for (;; has_started()) {
                    group.allreduce(values);
                    group.alltoall(std::vector<std::string>(5, std::string(100'000, 'x')));
                }
            } catch (const Error&) {
                group.allreduce(values, weft::Op::sum,
                                [] { fail("data is prepared for a failed group"); });
            }
        });
}

GROUP_TEST(a_rank_killed_amid_tensors_fails_them_at_all_others)
{
    survive(4, 2, [](Group& group, const auto& has_started) {
        Tensors tensors{group};
        std::vector<float> large(300'000);
        std::array<float, 4> small{};
        for (;; has_started()) {
            std::array sums{tensors.allreduce("large", large), tensors.allreduce("small", small)};
            for (Future<>& sum : sums)
                sum.get();
        }
    });
}

GROUP_TEST(a_death_reaches_ranks_that_wait_for_and_send_to_others)
{
    survive(6, 5, [](Group& group, const auto& has_started) {
        // Nobody has anything to do with the victim.
        const int rank = group.rank();
        const Future<> never_received =
            group.start_send(std::vector<int>(1'000'000), (rank + 1) % 4);
        has_started();
        group.receive<int>((rank + 1) % 4, 1);
    });
}

GROUP_TEST(restarted_workers_form_a_new_group_at_the_same_tracker)
{
    const std::string tracker = free_tracker_address();
    const auto work = [&](int rank, bool is_restarted) {
        if (!is_restarted) {
            Group group = Group::join(tracker, rank, 3);
            throws(Cause::died, {"rank 0"}, [&] {
                for (;;) {
                    group.barrier();
                    if (rank == 0)
                        raise(SIGKILL);
                }
            });
        }
        Group group = Group::join(tracker, rank, 3);
        check_carries_on(group);
    };
    Process doomed{[&](const Channel&) { work(0, false); }};
    Job others{2, [&](Rank& rank) { work(static_cast<int>(rank.index) + 1, false); }};
    wait_until([&] { return doomed.has_ended(); });
    Process{[&](const Channel&) { work(0, true); }}.join();
    others.join();
}

GROUP_TEST(a_rank_that_has_closed_is_told_from_one_that_has_died)
{
    on_ranks(3, [](Group& group) {
        if (group.rank() == 2) {
            group.send(7, 0);
            group.send(7, 1);
            return;
        }
        const auto is_closed = [](const std::function<void()>& body) {
            CHECK(blames(throws(Cause::closed, {"rank 2 has closed the group"}, body), {2}));
        };
        is_closed([&] { group.receive<int>(2, 1); });
        is_closed([&] { group.send(1, 2); });
        is_closed([&] { group.barrier(); });
        CHECK_EQ(group.receive<int>(2), 7);

        // The other two can still talk, and can do without it.
        group.send(8, 1 - group.rank());
        CHECK_EQ(group.receive<int>(1 - group.rank()), 8);
        Group rest = group.survivors();
        CHECK_EQ(rest.size(), 2);
        throws(Cause::invalid, {"only once"}, [&] { group.survivors(); });
        throws(Cause::closed, {}, [&] { group.send(std::vector<int>(100'000), 0); });
        throws(Cause::closed, {}, [&] { group.allgather(std::string{"late"}); });
    });
}

TEST(reset_links_heal_unnoticed)
{
    enter_private_host();
    const Setting links{"FI_WEFT_LINKS", "tcp"};
    on_ranks(3, [](Group& group) {
        Tensors tensors{group};
        for (int step = 0; step < 8; ++step) {
            std::vector<int> values(500'000, step);
            std::vector<int> gradient = values;
            std::array sums{group.start_allreduce(values), tensors.allreduce("gradient", gradient)};
            if (group.rank() == 0)
                reset_connections();
            for (Future<>& sum : sums)
                sum.get();
            CHECK(std::ranges::count(values, 3 * step) == 500'000 && gradient == values);
        }
    });
}

TEST(a_host_that_falls_silent_is_an_error_of_the_network)
{
    enter_private_host();
    const Setting links{"FI_WEFT_LINKS", "tcp"};
    const Setting timeout{"FI_WEFT_TIMEOUT", "300ms"};
    on_ranks(2, [](Group& group) {
        const Error error = throws(Cause::network, {"is lost"}, [&] {
            group.barrier();
            if (group.rank() == 0)
                drop_tcp_packets();
            group.receive<int>(1 - group.rank());
        });
        CHECK(blames(error, {1 - group.rank()}));
    });
}

TEST(a_future_outlives_its_group)
{
    std::optional group = Group::alone();
    Future<int> never_sent = group->start_receive<int>(0);
    Future<> never_received = group->start_send(std::vector<int>(1'000'000), 0, 1);
    CHECK(!never_sent.wait_for(5ms));
    const std::jthread closer{[&] { group.reset(); }};
    throws(Cause::closed, {"rank 0 has closed"}, [&] { never_sent.get(); });
    throws(Cause::closed, {"rank 0 has closed"}, [&] { never_received.get(); });
}

TEST(the_child_of_a_fork_can_drop_what_it_has_inherited_and_is_told_not_to_use_it)
{
    std::optional group = Group::alone();
    std::optional<Tensors> tensors{*group};
    std::optional pending = group->start_receive<int>(0);
    std::this_thread::sleep_for(20ms); // for the library's thread to step in
    Process{[&](const Channel&) {
                int value = 0;
                CHECK_EQ(group->size(), 1);
                throws(Cause::invalid, {"fork"}, [&] { group->barrier(); });
                throws(Cause::invalid, {"fork"}, [&] { group->survivors(); });
                throws(Cause::invalid, {"fork"}, [&] { pending->wait_for(1h); });
                throws(Cause::invalid, {"fork"}, [&] {
                    tensors->allreduce("value", std::span{&value, 1}).get();
                });
                pending.reset();
                tensors.reset();
                group.reset();
            },
            Process::Ending::abrupt}
        .join();
    group->send(7, 0);
    CHECK_EQ(pending->get(), 7);
    check_carries_on(*group);
}

} // namespace weft::test
