// Collectives and messages, on plain data and on objects whose size the receiver does not know.
#include "collectives.h"
#include "joining/bootstrap.h"
#include "ranks.h"

#include <thread>

namespace weft::test {

namespace {

// As much of a Protobuf message as the library uses. The examples have real ones.
struct Memo {
    bool SerializeToString(std::string* bytes) const
    {
        *bytes = text;
        return text != "unwritable";
    }
    bool ParseFromArray(const void* bytes, int size)
    {
        text.assign(static_cast<const char*>(bytes), size);
        return text != "unreadable";
    }
    bool operator==(const Memo&) const = default;

    std::string text;
};

// Empty for some, and long enough for every way of travelling for others.
std::string letter(int from, int to)
{
    constexpr std::array<std::size_t, 5> sizes{0, 1, 300, 70'000, 600'000};
    return std::string(sizes[(from + 2 * to) % sizes.size()],
                       static_cast<char>('a' + 4 * from + to));
}

} // namespace

GROUP_TEST(reductions_work_in_place_with_each_operator_at_any_size)
{
    on_ranks(3, [](Group& group) {
        const int rank = group.rank();
        for (const std::size_t count : {0, 1, 300'000}) {
            std::vector<std::int64_t> values = counting<std::int64_t>(count, rank);
            group.allreduce(values);
            for (std::size_t index = 0; index < count; ++index)
                CHECK_EQ(values[index], 3 * index + 3);
        }
        for (const auto& [op, expected] : {std::pair{weft::Op::sum, 21},
                                           {weft::Op::product, 336},
                                           {weft::Op::min, 6},
                                           {weft::Op::max, 8},
                                           {weft::Op::bit_and, 0},
                                           {weft::Op::bit_or, 15},
                                           {weft::Op::bit_xor, 9}}) {
            int value = 6 + rank;
            group.reduce(value, 1, op);
            CHECK_EQ(value, rank == 1 ? expected : 6 + rank);
        }
        std::pair best{rank == 1 ? 2.f : 1.f, rank};
        group.allreduce(best, [](auto& one, const auto& other) { one = std::max(one, other); });
        CHECK_EQ(best.second, 1);
        std::complex<float> turn{0, 1};
        group.allreduce(turn, weft::Op::product);
        CHECK(turn == std::complex<float>{0, -1});
        throws(Cause::unsupported, {"complex64 cannot be reduced with max"},
               [&] { group.allreduce(turn, weft::Op::max); });
    });
}

GROUP_TEST(a_reducer_of_ones_own_runs_on_lazily_prepared_data)
{
    struct Best {
        float score;
        int owner;
    };
    on_ranks(4, [](Group& group) {
        std::vector<Best> best(50'000);
        const auto keep_higher = [](Best& value, const Best& other) {
            value = other.score > value.score ? other : value;
        };
        group.allreduce(best, keep_higher, [&] {
            for (std::size_t index = 0; index < best.size(); ++index)
                best[index] = {static_cast<float>((index + group.rank()) % 4), group.rank()};
        });
        for (std::size_t index = 0; index < best.size(); ++index)
            CHECK_EQ(best[index].owner, 3 - index % 4);
    });
}

TEST(a_reducer_that_throws_at_one_rank_fails_the_reduction_at_all)
{
    on_ranks(2, [](Group& group) {
        int value = 1;
        const auto add = [&](int one, int other) {
            return group.rank() == 1 ? throw std::overflow_error{"too much"} : one + other;
        };
        throws(Cause::bad_data, {"at rank 1", group.rank() == 1 ? "too much" : ""},
               [&] { group.allreduce(value, add); });
        check_carries_on(group);
    });
}

GROUP_TEST(sizes_that_only_the_sender_knows_arrive_by_every_collective)
{
    on_ranks(4, [](Group& group) {
        const int rank = group.rank();
        for (int root = 0; root < 4; ++root) {
            std::string text = rank == root ? letter(root, root) : "stale";
            group.broadcast(text, root);
            CHECK(text == letter(root, root));

            const std::vector<Memo> memos = group.gather(Memo{letter(rank, root)}, root);
            CHECK_EQ(memos.size(), rank == root ? 4 : 0);
            for (int from = 0; from < std::ssize(memos); ++from)
                CHECK(memos[from].text == letter(from, root));
        }

        std::vector<std::string> letters(4);
        for (int to = 0; to < 4; ++to)
            letters[to] = letter(rank, to);
        letters = group.alltoall(letters);
        for (int from = 0; from < 4; ++from)
            CHECK(letters[from] == letter(from, rank));
        CHECK(group.alltoall(std::vector<Memo>(4)) == std::vector<Memo>(4));
        CHECK(group.allgather(std::string_view{}) == std::vector<std::string>(4));

        const Slices<int> slices = group.allgather_slices(counting(rank, rank * (rank - 1) / 2));
        CHECK(slices.values == counting<int>(6));
        CHECK(slices[0].empty() && slices[3].size() == 3 && slices[3][0] == 3);

        std::vector<std::vector<std::string>> nested;
        const decltype(nested) original{{"a", ""}, {}, {"bc"}};
        nested = rank == 2 ? original : nested;
        group.broadcast(nested, 2);
        CHECK(nested == original);
    });
}

GROUP_TEST(a_broadcast_goes_between_values_of_different_kinds)
{
    on_ranks(3, [](Group& group) {
        for (const std::size_t count : {0, 4, 100'000}) {
            const std::vector<int> sent = counting<int>(count);
            for (int root = 0; root < 3; ++root) {
                // Rank 0 can resize, rank 1 cannot, and rank 2 has bytes.
                std::vector<int> values(group.rank() == 0 ? 1 : count);
                values = group.rank() == root ? sent : values;
                if (group.rank() == 0)
                    group.broadcast(values, root);
                else if (group.rank() == 1)
                    group.broadcast(std::span{values}, root);
                else
                    group.broadcast(std::as_writable_bytes(std::span{values}), root);
                CHECK(values == sent);
            }
        }
    });
}

TEST(a_broadcast_of_a_fixed_size_sends_no_more_messages_than_a_barrier)
{
    const Board board;
    const auto body = [&](Rank& rank) {
        const auto comm =
            runtime::bootstrap_through(board.for_rank(rank), static_cast<int>(rank.index), 2, {});
        const auto messages_for = [&](const runtime::Communicator::Work& work) {
            const runtime::Endpoint& endpoint = comm->progress().endpoint();
            std::array<std::uint64_t, 2> sent{};
            endpoint.weft().counter_read(endpoint.handle(), "messages_sent", FI_WEFT_LINK_ALL,
                                         &sent[0]);
            comm->start_ordered(work).finish();
            endpoint.weft().counter_read(endpoint.handle(), "messages_sent", FI_WEFT_LINK_ALL,
                                         &sent[1]);
            return sent[1] - sent[0];
        };
        const auto barrier = [&] {
            return comm->collective(runtime::call_on_bytes(FI_BARRIER, 0));
        };
        messages_for(barrier); // The first may still have to say hello.
        CHECK_EQ(messages_for(barrier), 1);

        double value = rank.index == 0 ? 1.5 : 0;
        auto target = weft::detail::target_of(value);
        CHECK_EQ(messages_for([&] { return runtime::broadcast(*comm, target, 0); }), 1);
        CHECK(value == 1.5);
        rank.barrier();
    };
    Job{2, body}.join();
}

GROUP_TEST(operations_end_while_nobody_waits_and_are_collected_in_any_order)
{
    const std::string tracker = free_tracker_address();
    const auto body = [&](Rank& process) {
        const int rank = static_cast<int>(process.index);
        Group group = Group::join(tracker, rank, 3);
        std::vector<Future<std::vector<std::string>>> gathers;
        gathers.reserve(1500);
        for (int index = 0; index < 1500; ++index)
            gathers.push_back(group.start_allgather(std::to_string(index * rank)));
        Memo memo{rank == 0 ? letter(4, 0) : ""};
        Future<> broadcast = group.start_broadcast(memo, 0);

        // Rank 0 calls nothing until the others have all that needs its part.
        if (rank == 0)
            process.barrier();
        broadcast.get();
        if (rank != 0)
            process.barrier();
        CHECK(memo.text == letter(4, 0));
        for (int index = 1499; index >= 0; --index) {
            CHECK(gathers[index].ready());
            CHECK_EQ(gathers[index].get()[2], std::to_string(2 * index));
        }
        throws(Cause::invalid, {"has been taken"}, [&] { broadcast.get(); });
    };
    Job{3, body}.join();
}

GROUP_TEST(messages_keep_their_order_by_tag_whatever_their_size)
{
    on_ranks(2, [](Group& group) {
        const int other = 1 - group.rank();
        std::vector<Future<>> sends;
        std::vector<Future<std::string>> receives;
        sends.reserve(40);
        receives.reserve(40);
        for (int index = 0; index < 40; ++index)
            sends.push_back(group.start_send(letter(index, 0), other, index % 2));
        for (int index = 0; index < 40; ++index)
            receives.push_back(group.start_receive<std::string>(other, 1 - index % 2));
        for (int index = 0; index < 40; ++index)
            CHECK(receives[index].get() == letter(index ^ 1, 0));

        // More than the fabric queues, and then a receive that is called off.
        for (int index = 0; index < 20'000; ++index)
            sends.push_back(group.start_send(std::vector<int>(200, index), other, 2));
        std::ignore = group.start_receive<int>(other, 3);
        for (int index = 0; index < 20'000; ++index)
            CHECK_EQ(group.receive<std::vector<int>>(other, 2).at(199), index);
        group.barrier();
        group.send(7, other, 3);
        CHECK_EQ(group.receive<int>(other, 3), 7);
    });
}

GROUP_TEST(threads_share_a_group)
{
    on_ranks(2, [](Group& group) {
        std::atomic<int> wrong = 0;
        std::vector<std::jthread> threads;
        threads.reserve(3);
        for (int tag = 0; tag < 3; ++tag)
            threads.emplace_back([&, tag] {
                for (int step = 0; step < 200; ++step) {
                    group.send(step * tag, 1 - group.rank(), tag);
                    wrong += group.receive<int>(1 - group.rank(), tag) != step * tag;
                }
            });
        for (int step = 0; step < 200; ++step)
            check_carries_on(group);
        threads.clear();
        CHECK_EQ(wrong.load(), 0);
    });
}

TEST(ranks_that_disagree_on_a_collective_are_all_told_and_carry_on)
{
    on_ranks(3, [](Group& group) {
        const bool is_odd_one = group.rank() == 2;
        const auto all_hear = [&](std::initializer_list<std::string_view> words,
                                  const std::function<void()>& body, Where where = {}) {
            CHECK_EQ(throws(Cause::mismatch, words, body, where).ranks().back(), 2);
            check_carries_on(group);
        };
        std::vector<float> floats(is_odd_one ? 5 : 4);
        std::vector<int> ints(4);
        std::string text;
        all_hear({"rank 2", " of 5 ", " of 4 "}, [&] { group.allreduce(floats); });
        floats.resize(4);
        all_hear({"of 4 int32", "of 4 float32"},
                 [&] { is_odd_one ? group.allreduce(ints) : group.allreduce(floats); });
        all_hear({"with max", "with sum"},
                 [&] { group.allreduce(ints, is_odd_one ? weft::Op::max : weft::Op::sum); });
        all_hear({"barrier", "allreduce"},
                 [&] { is_odd_one ? group.barrier() : group.allreduce(ints); });
        all_hear({"from rank 0", "from rank 1"}, [&] { group.broadcast(text, is_odd_one); });
        all_hear({"a broadcast", "a gather"},
                 [&] { is_odd_one ? group.broadcast(text, 0) : void(group.gather(text, 0)); });
        all_hear({"16 bytes", "expects 12 bytes"},
                 [&] { group.broadcast(std::span{ints}.first(is_odd_one ? 3 : 4), 0); });
        all_hear({"float32", "int32"},
                 [&] { is_odd_one ? group.broadcast(ints, 0) : group.broadcast(floats, 0); });
        all_hear({"float32", "int32"},
                 [&] { is_odd_one ? void(group.allgather(ints)) : void(group.allgather(floats)); });

        all_hear({"float32", "int32"}, [&] {
            is_odd_one ? void(group.alltoall(std::array{1, 2, 3}))
                       : void(group.alltoall(std::array{1.f, 2.f, 3.f}));
        });
        all_hear({"a broadcast from rank 0", "allreduce"},
                 [&] { is_odd_one ? group.broadcast(text, 0) : group.allreduce(ints); });

        throws(Cause::invalid, {"the root 3 is no rank"}, [&] { group.broadcast(text, 3); });
        throws(Cause::invalid, {"3 ranks", "not 2"}, [&] { group.alltoall(std::vector<int>(2)); });
        throws(Cause::invalid, {"the tag -1"}, [&] { group.send(1, 0, -1); });
        throws(Cause::invalid, {"the sender -1"}, [&] { group.receive<int>(-1); });
        throws(Cause::bad_data, {"cannot serialize"}, [&] { group.allgather(Memo{"unwritable"}); });
        throws(Cause::bad_data, {"what rank 2 has sent", "cannot parse"},
               [&] { group.allgather(Memo{is_odd_one ? "unreadable" : ""}); });
        check_carries_on(group);
    });
}

GROUP_TEST(a_message_that_does_not_fit_is_an_error_and_holds_nobody_up)
{
    on_ranks(2, [](Group& group) {
        for (const std::size_t count : {10, 500'000}) {
            std::vector<int> ints(count);
            if (group.rank() == 0) {
                for (int copy = 0; copy < 3; ++copy)
                    group.send(ints, 1);
                continue;
            }
            const std::string sent =
                "rank 0 has sent " + std::to_string(4 * count) + " bytes of int32";
            ints.push_back(0);
            throws(Cause::mismatch, {sent, "expects 8 bytes"},
                   [&] { group.receive(std::span{ints}.first(2), 0); });
            throws(Cause::mismatch, {sent}, [&] { group.receive(std::span{ints}, 0); });
            throws(Cause::mismatch, {sent, "expects float32"},
                   [&] { group.receive<std::vector<float>>(0); });
        }
        check_carries_on(group);
    });
}

GROUP_TEST(a_size_past_the_limit_is_refused_at_every_rank)
{
    const auto body = [](Group& group) {
        const int rank = group.rank();
        for (const std::size_t size : {100'000, 100'001}) {
            std::string text(rank == 1 ? size : 0, 'x');
            std::vector<std::string> letters{"", "", text};
            const auto attempt = [&](const std::function<void()>& exchange) {
                if (size == 100'000)
                    exchange();
                else
                    CHECK(blames(throws(Cause::too_large,
                                        {"100001 bytes", "at most 100000 (max_bytes)"}, exchange),
                                 {1}));
            };
            attempt([&] { group.gather(text, 0); });
            attempt([&] { group.allgather_slices(text); });
            attempt([&] { group.alltoall(letters); });
            if (rank == 1)
                group.send(text, 0);
            else if (rank == 0)
                attempt([&] { group.receive<std::string>(1); });
            attempt([&] { group.broadcast(text, 1); });
        }
        // Where every rank has made room itself, there is no limit.
        std::vector<int> large(100'000, rank);
        group.broadcast(std::span{large}, 2);
        CHECK_EQ(large.back(), 2);
    };
    on_ranks(3, body, {.max_bytes = 100'000});
}

} // namespace weft::test
