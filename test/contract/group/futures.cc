// Operations that nobody waits for: callbacks, timeouts, and closing under them.
#include "ranks.h"

#include <csignal>

#include <future>

namespace weft::test {

GROUP_TEST(a_callback_comes_with_no_call_to_the_library)
{
    on_ranks(2, [](Group& group) {
        std::vector<int> values(300'000, 1);
        std::promise<int> last;
        Future<> sum = group.start_allreduce(values);
        sum.on_end([&] { last.set_value(values.back()); });
        CHECK_EQ(last.get_future().get(), 2);

        bool is_called = false;
        sum.on_end([&] { is_called = true; });
        CHECK(is_called);
        sum.get();

        const Future<int> never = group.start_receive<int>(0);
        never.on_end([] {});
        throws(Cause::invalid, {"one callback"}, [&] { never.on_end([] {}); });
    });
}

GROUP_TEST(a_receive_from_any_rank_tells_the_sender)
{
    on_ranks(3, [](Group& group) {
        for (const std::size_t count : {1, 100'000}) {
            if (group.rank() != 0) {
                group.send(std::vector<int>(count, group.rank()), 0, 7);
            } else {
                std::vector<int> values(count);
                const int first = group.receive_any(std::span{values}, 7);
                CHECK(values == std::vector<int>(count, first));
                group.start_receive_any(values, 7)
                    .then([&](int second) { CHECK_EQ(first + second, 3); })
                    .get();
                CHECK(values == std::vector<int>(count, 3 - first));
            }
            group.barrier();
        }
        if (group.rank() == 2)
            group.send(std::array{1, 2}, 0);
        if (int value = 0; group.rank() == 0)
            throws(Cause::mismatch, {"rank 2 has sent 8"}, [&] { group.receive_any(value); });
        check_carries_on(group);
    });
}

GROUP_TEST(a_collective_that_times_out_names_the_absent_and_the_stopped)
{
    const std::string tracker = free_tracker_address();
    Job job{4, [&](Rank& process) {
                Group group = Group::join(tracker, static_cast<int>(process.index), 4);
                check_carries_on(group);
                process.launcher.signal();
                process.launcher.await();
                // Rank 2 is in another call, and learns the same.
                const Error error =
                    throws(Cause::timeout,
                           {"of 3 s: rank 2 has not started it, and rank 3 does not"}, [&] {
                               if (group.rank() >= 2)
                                   group.receive<int>(group.rank());
                               Future<> barrier = group.start_barrier();
                               barrier.time_out(3s);
                               barrier.get();
                           });
                CHECK(blames(error, {2, 3}));
                process.launcher.signal();
                process.launcher.await();
            }};
    for (int rank = 0; rank < 4; ++rank)
        job[rank].await();
    job[3].stop();
    for (int rank = 0; rank < 4; ++rank)
        job[rank].signal();
    for (int rank = 0; rank < 3; ++rank)
        job[rank].await();
    job[3].resume();
    job[3].await();
    for (int rank = 0; rank < 4; ++rank)
        job[rank].signal();
    job.join();
}

GROUP_TEST(a_timeout_after_the_end_does_nothing)
{
    on_ranks(2, [](Group& group) {
        Future<> barrier = group.start_barrier();
        CHECK(barrier.wait_for(10s));
        barrier.time_out(1ms);
        barrier.get();
        check_carries_on(group);
    });
}

GROUP_TEST(a_message_that_times_out_names_the_other_rank)
{
    for (const bool is_send : {false, true})
        on_ranks(2, [&](Group& group) {
            const auto text = is_send ? "for rank 1 to receive it" : "for rank 1 to send it";
            std::vector<int> values(100'000);
            if (group.rank() == 1) {
                throws(Cause::timeout, {"the tag 5", text}, [&] { group.barrier(); });
                return;
            }
            const Future<> message =
                is_send ? group.start_send(values, 1, 5) : group.start_receive(values, 1, 5);
            message.time_out(1s);
            CHECK(message.wait_for(10s));
            CHECK(blames(throws(Cause::timeout, {text}, [&] { group.barrier(); }), {1}));
        });
}

GROUP_TEST(closing_ends_what_is_under_way_and_leaves_the_object_usable)
{
    on_ranks(2, [](Group& group) {
        const bool has_device_memory = group.has_device_memory();
        if (group.rank() == 1) {
            throws(Cause::closed, {"rank 0 has closed"}, [&] { group.receive<int>(0); });
            return;
        }
        Future<> barrier = group.start_barrier();
        Future<int> message = group.start_receive<int>(1);
        group.close();
        throws(Cause::closed, {"rank 0 has closed"}, [&] { barrier.get(); });
        throws(Cause::closed, {"rank 0 has closed"}, [&] { message.get(); });
        throws(Cause::closed, {"rank 0 has closed"}, [&] { group.send(1, 1); });
        CHECK_EQ(group.has_device_memory(), has_device_memory);
        group.close();
    });
}

} // namespace weft::test
