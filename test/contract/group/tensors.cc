// Named tensors: results, fusion, the cache, disagreement, stalls and shutdown.
#include "ranks.h"

#include <mutex>
#include <random>
#include <thread>

namespace weft::test {

namespace {

void await_all(std::vector<Future<>>& futures)
{
    for (Future<>& future : futures)
        future.get();
    futures.clear();
}

void check_sums(Tensors& tensors, const Group& group, const std::string& name = "sum")
{
    std::array values{1.f, static_cast<float>(group.rank())};
    tensors.allreduce(name, values).get();
    const int sum_of_ranks = group.size() * (group.size() - 1) / 2;
    CHECK(values == std::array{static_cast<float>(group.size()), static_cast<float>(sum_of_ranks)});
}

// Its bits for 1 and for 3, on a little-endian host.
struct Specimen {
    DataType type;
    std::size_t size;
    std::uint64_t one = 1;
    std::uint64_t three = 3;
};

} // namespace

GROUP_TEST(every_type_is_reduced_broadcast_and_gathered_side_by_side)
{
    using enum DataType;
    static constexpr auto specimens =
        std::to_array<Specimen>({{uint8, 1},
                                 {int8, 1},
                                 {uint16, 2},
                                 {int16, 2},
                                 {uint32, 4},
                                 {int32, 4},
                                 {uint64, 8},
                                 {int64, 8},
                                 {float16, 2, 0x3c00, 0x4200},
                                 {bfloat16, 2, 0x3f80, 0x4040},
                                 {float32, 4, 0x3f800000, 0x40400000},
                                 {float64, 8, 0x3ff0000000000000, 0x4008000000000000},
                                 {complex64, 8, 0x3f800000, 0x40400000},
                                 {boolean, 1, 1, 1}});
    const auto repeated = [](const Specimen& specimen, std::uint64_t bits, std::size_t count) {
        std::vector<std::byte> bytes;
        bytes.reserve(count * specimen.size);
        for (std::size_t index = 0; index < count * specimen.size; ++index)
            bytes.push_back(static_cast<std::byte>(bits >> index % specimen.size * 8));
        return bytes;
    };
    on_ranks(3, [&](Group& group) {
        const int rank = group.rank();
        Tensors tensors{group};
        std::deque<std::array<std::vector<std::byte>, 4>> data;
        std::vector<Future<>> futures;
        std::vector<Future<GatheredTensor>> gathers;
        for (const Specimen& specimen : specimens) {
            const std::string name = std::to_string(data.size());
            auto& [sum, other_sum, copy, part] = data.emplace_back();
            sum = other_sum = repeated(specimen, specimen.one, 7);
            copy = repeated(specimen, rank == 1 ? specimen.three : 0, 5);
            part = repeated(specimen, specimen.one, std::size_t{2} * rank);
            futures.push_back(tensors.allreduce("s" + name, {sum.data(), specimen.type, {7}}));
            futures.push_back(
                tensors.allreduce("o" + name, {other_sum.data(), specimen.type, {7}}));
            futures.push_back(tensors.broadcast("b" + name, {copy.data(), specimen.type, {5}}, 1));
            gathers.push_back(
                tensors.allgather("g" + name, {part.data(), specimen.type, {rank, 2}}));
        }
        await_all(futures);
        for (std::size_t index = 0; index < specimens.size(); ++index) {
            const Note note{"type", index};
            const Specimen& specimen = specimens[index];
            const auto& [sum, other_sum, copy, part] = data[index];
            CHECK(sum == repeated(specimen, specimen.three, 7) && other_sum == sum);
            CHECK(copy == repeated(specimen, specimen.three, 5));
            const GatheredTensor all = gathers[index].get();
            CHECK(all.shape == Indices{3, 2} && all.rows == std::vector<std::int64_t>{0, 1, 2});
            CHECK(all.bytes == repeated(specimen, specimen.one, 6));
        }
    });
}

GROUP_TEST(threads_submit_in_random_orders_while_shapes_change)
{
    on_ranks(3, [](Group& group) {
        Tensors tensors{group, {.fusion_bytes = 3000, .cycle = 100us}};
        std::atomic<int> wrong = 0;
        const auto train = [&](unsigned thread) {
            std::mt19937 random{3 * thread + group.rank()};
            std::vector<int> order = counting<int>(20);
            for (int step = 0; step < (soaking() ? 2000 : 40); ++step) {
                std::vector<std::vector<int>> values(order.size());
                std::vector<Future<>> futures;
                std::ranges::shuffle(order, random);
                for (const int index : order) {
                    const std::size_t count =
                        index == 0 ? 100'000 : index * (10 + step / index % 3);
                    values[index] = counting(count, step + index + group.rank());
                    futures.push_back(
                        tensors.allreduce(std::to_string(100 * thread + index), values[index]));
                    if (random() % 16 == 0)
                        std::this_thread::sleep_for(200us);
                }
                await_all(futures);
                for (const int index : order)
                    for (int at = 0; at < std::ssize(values[index]); ++at)
                        wrong += values[index][at] != 3 * (step + index + at + 1);
            }
        };
        {
            const std::jthread one{train, 1};
            const std::jthread other{train, 2};
            train(0);
        }
        CHECK_EQ(wrong.load(), 0);
    });
}

TEST(small_tensors_are_fused_up_to_the_threshold_and_negotiated_only_once)
{
    // Alone, so that no other rank's pace decides what a round finds.
    Group group = Group::alone();
    for (const auto& [threshold, transfers] : {std::pair{0U, 40}, {1000U, 4}, {4000U, 1}}) {
        Tensors tensors{group, {.fusion_bytes = threshold, .cycle = 1h}};
        std::vector<std::array<char, 100>> values(40);
        std::vector<Future<>> futures;
        for (std::size_t step = 1; step <= 3; ++step) {
            for (std::size_t index = 0; index < values.size(); ++index)
                futures.push_back(tensors.allreduce(std::to_string(index), values[index]));
            await_all(futures);
            const TensorStatistics statistics = tensors.statistics();
            CHECK_EQ(statistics.tensors, 40 * step);
            CHECK_EQ(statistics.negotiated, 40);
            CHECK_EQ(statistics.transfers, transfers * step);
        }
    }
}

TEST(names_that_overflow_the_cache_do_not_drive_out_those_of_every_step)
{
    on_ranks(2, [](Group& group) {
        Tensors tensors{group};
        std::vector<int> ones(1000);
        std::vector<Future<>> futures;
        for (int step = 0; step < 20; ++step) {
            check_sums(tensors, group);
            std::ranges::fill(ones, 1);
            for (std::size_t index = 0; index < ones.size(); ++index)
                futures.push_back(tensors.allreduce(std::to_string(1000L * step + index),
                                                    Tensor{&ones[index], {}}));
            await_all(futures);
            CHECK_EQ(std::ranges::count(ones, 2), 1000);
        }
        CHECK_EQ(tensors.statistics().negotiated, 20'001);
    });
}

TEST(an_allgather_follows_first_dimensions_that_change_at_one_rank)
{
    on_ranks(2, [](Group& group) {
        Tensors tensors{group};
        for (const int rows : {1, 1, 3, 0, 0}) {
            const std::vector<int> own = group.rank() == 0 ? counting(2, 0) : counting(rows, 2);
            const GatheredTensor all = tensors.allgather("rows", own).get();
            CHECK(std::ranges::equal(all.values<int>(), counting<int>(2 + rows)));
            throws(Cause::invalid, {"holds int32, not float32"}, [&] { all.values<float>(); });
        }
        CHECK_EQ(tensors.statistics().negotiated, 3);
    });
}

GROUP_TEST(each_disagreement_names_the_tensor_the_ranks_and_both_values)
{
    on_ranks(
        3,
        [](Group& group) {
            Tensors tensors{group};
            const bool is_odd_one = group.rank() == 1;
            std::array<float, 6> data{};
            const Tensor usual{data.data(), {2, 3}};
            const auto all_hear = [&](Cause cause, std::string_view text, const auto& submit,
                                      Where where = {}) {
                // Once with the name unknown, and once with it in the cache.
                for (int attempt = 0; attempt < 2; ++attempt) {
                    CHECK(blames(throws(
                                     cause, {"tensor 'w': ", text}, [&] { submit().get(); }, where),
                                 {1}));
                    tensors.allreduce("w", usual).get();
                }
            };
            all_hear(Cause::mismatch, "ranks 0 and 2 have an allreduce, but rank 1 has a broadcast",
                     [&] {
                         return is_odd_one ? tensors.broadcast("w", usual, 0)
                                           : tensors.allreduce("w", usual);
                     });
            all_hear(Cause::mismatch,
                     "ranks 0 and 2 have the type float32, but rank 1 has the type int32", [&] {
                         return tensors.allreduce(
                             "w",
                             is_odd_one ? Tensor{data.data(), DataType::int32, {2, 3}} : usual);
                     });
            all_hear(
                Cause::mismatch,
                "ranks 0 and 2 have the shape [2, 3], but rank 1 has the shape [3, 2]", [&] {
                    return tensors.allreduce("w", is_odd_one ? Tensor{data.data(), {3, 2}} : usual);
                });
            all_hear(
                Cause::mismatch, "have the shape [*, 3], but rank 1 has the shape [*, 2]", [&] {
                    return tensors.allgather("w", is_odd_one ? Tensor{data.data(), {3, 2}} : usual);
                });
            all_hear(Cause::mismatch, "ranks 0 and 2 have the root 0, but rank 1 has the root 1",
                     [&] { return tensors.broadcast("w", usual, is_odd_one); });
            all_hear(Cause::mismatch, "have the operator sum, but rank 1 has the operator max",
                     [&] {
                         return tensors.allreduce("w", usual,
                                                  is_odd_one ? weft::Op::max : weft::Op::sum);
                     });
            all_hear(Cause::unsupported, "rank 1 has it on device 0, and only the CPU", [&] {
                return tensors.allreduce(
                    "w", is_odd_one ? Tensor{nullptr, DataType::float32, {2, 3}, 0} : usual);
            });
            all_hear(Cause::too_large, "rank 1 has 12000 bytes to send, and the limit is 1000",
                     [&] {
                         return tensors.allgather("w", is_odd_one ? Tensor{data.data(), {1000, 3}}
                                                                  : usual);
                     });
            check_sums(tensors, group);
        },
        {.max_bytes = 1000});
}

TEST(the_lowest_limit_of_any_rank_counts)
{
    const std::string tracker = free_tracker_address();
    Job{2,
        [&](Rank& rank) {
            Group group = Group::join(tracker, static_cast<int>(rank.index), 2,
                                      {.max_bytes = rank.index == 0 ? MiB : KiB});
            Tensors tensors{group};
            const std::vector<char> part(rank.index == 0 ? KiB + 1 : 0);
            throws(Cause::too_large, {"1024"}, [&] { tensors.allgather("part", part).get(); });
            throws(Cause::too_large, {"1024"}, [&] { group.allgather(part); });
        }}
        .join();
}

TEST(a_duplicate_name_is_refused_and_leaves_the_first_alone)
{
    on_ranks(2, [](Group& group) {
        Tensors tensors{group};
        std::array first{1};
        std::array second{10};
        if (group.rank() == 1)
            group.barrier();
        Future<> sum = tensors.allreduce("twice", first);
        if (group.rank() == 0) {
            throws(Cause::duplicate, {"tensor 'twice': rank 0", "still pending"},
                   [&] { return tensors.allreduce("twice", second); });
            group.barrier();
        }
        sum.get();
        tensors.allreduce("twice", second).get();
        CHECK(first[0] == 2 && second[0] == 20);
    });
}

TEST(a_tensor_that_makes_no_sense_is_refused)
{
    Group group = Group::alone();
    Tensors tensors{group, {.cycle = 1h}};
    float value = 0;
    const auto refuses = [&](Cause cause, const char* word, const Tensor& tensor,
                             weft::Op op = weft::Op::sum) {
        throws(cause, {"tensor 'bad\\x0aname'", word},
               [&] { tensors.allreduce("bad\nname", tensor, op).get(); });
    };
    refuses(Cause::invalid, "negative", {&value, {-1}});
    refuses(Cause::too_large, "2^61", {&value, {1L << 40, 1L << 40}});
    refuses(Cause::invalid, "null", {nullptr, DataType::int8, {1}});
    refuses(Cause::invalid, "const", {&std::as_const(value), {1}});
    refuses(Cause::unsupported, "no numbers", {&value, DataType::opaque, {1}});
    refuses(Cause::unsupported, "float32 cannot be reduced with bit_or", {&value, {1}},
            weft::Op::bit_or);
    throws(Cause::invalid, {"root 1"}, [&] { tensors.broadcast("b", {&value, {1}}, 1).get(); });
    throws(Cause::invalid, {"first dimension"}, [&] {
        tensors.allgather("g", {&value, {}}).get();
    });
    throws(Cause::too_large, {"1024 bytes"}, [&] {
        return tensors.allreduce(std::string(1025, 'n'), {&value, {1}});
    });
    throws(Cause::invalid, {"positive"}, [&] { Tensors{group, {.stall_timeout = 0s}}; });
    check_sums(tensors, group);
}

TEST(pending_tensors_have_a_limit)
{
    on_ranks(2, [](Group& group) {
        Tensors tensors{group};
        std::vector<Future<>> futures(65'536);
        const Tensor empty{nullptr, DataType::int8, {0}};
        if (group.rank() == 1)
            group.barrier();
        for (int index = 0; index < 65'536; ++index)
            futures[index] = tensors.allreduce(std::to_string(index), empty);
        if (group.rank() == 0) {
            throws(Cause::too_large, {"65536"}, [&] { return tensors.allreduce("more", empty); });
            group.barrier();
        }
        await_all(futures);
    });
}

GROUP_TEST(a_tensor_that_some_ranks_never_submit_is_reported_and_then_fails)
{
    std::mutex lock;
    std::string reports;
    const auto keep = [&](int, std::string_view text) {
        const std::lock_guard guard{lock};
        reports += text;
    };
    const auto body = [&](Group& group) {
        Tensors tensors{group, {.stall_warning = 100ms, .stall_timeout = 700ms}};
        group.barrier();
        check_sums(tensors, group, "cached");
        std::array values{1.f, 2.f};
        const auto has_stalled = [](Future<>& future) {
            CHECK(
                blames(throws(Cause::timeout, {"ranks 0 and 2 have not submitted it within 700 ms"},
                              [&] { future.get(); }),
                       {0, 2}));
        };
        if (group.rank() % 2 == 1) {
            std::array futures{tensors.allreduce("cached", values),
                               tensors.allreduce("new", values)};
            for (Future<>& future : futures)
                has_stalled(future);
        }
        group.barrier();
        // A late one must not be taken for the next step's.
        Future<> late = tensors.allreduce("cached", values);
        has_stalled(late);
        tensors = Tensors{group};
        check_sums(tensors, group, "cached");

        const std::lock_guard guard{lock};
        for (const std::string name : {"cached", "new"})
            if (group.rank() == 0)
                CHECK_CONTAINS(reports,
                               "'" + name + "': ranks 0 and 2 have not submitted it within 100 ms");
    };
    on_ranks(4, body, {.print = keep});
}

GROUP_TEST(a_shutdown_finishes_what_was_submitted_and_fails_the_rest)
{
    on_ranks(3, [](Group& group) {
        Tensors tensors{group};
        check_sums(tensors, group, "cached");
        std::array shared{1};
        std::array<float, 2> extra{};
        if (group.rank() == 1) {
            Future<> sum = tensors.allreduce("shared", shared);
            group.barrier();
            tensors.shutdown();
            CHECK(sum.ready());
            sum.get();
        } else {
            Future<> unmatched = tensors.allreduce("cached", extra);
            group.barrier();
            throws(Cause::closed, {"'cached': rank 1 has shut down without submitting it"},
                   [&] { unmatched.get(); });
            tensors.allreduce("shared", shared).get();
        }
        CHECK_EQ(shared[0], 3);
        throws(Cause::closed, {"rank 1 has shut"}, [&] { tensors.allreduce("late", extra).get(); });
        check_carries_on(group);
    });
}

} // namespace weft::test
