// Collectives into room that the caller gives.
#include "ranks.h"

namespace weft::test {

namespace {

// What `from` has for `to`, which differs in every place.
std::vector<int> block(int from, int to, std::size_t count)
{
    return counting<int>(count, 1'000'000 * (10 * from + to));
}

std::vector<int> end_to_end(int ranks, const std::function<std::vector<int>(int)>& block_of)
{
    std::vector<int> all;
    for (int rank = 0; rank < ranks; ++rank)
        std::ranges::copy(block_of(rank), std::back_inserter(all));
    return all;
}

} // namespace

GROUP_TEST(equal_blocks_arrive_in_the_order_of_ranks)
{
    on_ranks(3, [](Group& group) {
        const int self = group.rank();
        for (const std::size_t count : {0, 1, 30'000}) {
            const auto for_each = end_to_end(3, [&](int to) { return block(self, to, count); });
            const auto from_each = [&](int to) {
                return end_to_end(3, [&](int from) { return block(from, to, count); });
            };
            std::vector<int> all(3 * count);
            std::vector<int> own(count);
            std::vector<int> none;

            group.allgather_into(block(self, 0, count), all);
            CHECK(all == from_each(0));
            group.gather_into(block(self, 1, count), self == 2 ? all : none, 2);
            CHECK(all == from_each(self == 2 ? 1 : 0));
            group.scatter(self == 1 ? for_each : none, own, 1);
            CHECK(own == block(1, self, count));
            group.reduce_scatter(for_each, own, weft::Op::max);
            CHECK(own == block(2, self, count));
            group.alltoall_into(for_each, all);
            CHECK(all == from_each(self));
        }
    });
}

GROUP_TEST(counts_give_each_block_its_own_size)
{
    on_ranks(3, [](Group& group) {
        const int self = group.rank();
        const Counts counts{0, 5, 20'000};
        const auto for_each = end_to_end(3, [&](int to) { return block(self, to, counts[to]); });
        std::vector<int> own(counts[self]);
        group.reduce_scatter(for_each, own, weft::Op::min, counts);
        CHECK(own == block(0, self, counts[self]));

        std::vector<int> all(3 * counts[self]);
        group.alltoall_into(for_each, all, counts, Counts(3, counts[self]));
        CHECK(all == end_to_end(3, [&](int from) { return block(from, self, counts[self]); }));
    });
}

GROUP_TEST(blocks_may_be_strided_and_of_any_plain_type)
{
    struct Point {
        short x, y, z;
    };
    on_ranks(2, [](Group& group) {
        const auto self = static_cast<short>(group.rank());
        const std::array<Point, 2> points{{{self, 0, 7}, {self, 1, 7}}};
        std::array<Point, 4> grid{};
        group.alltoall_into(points, View{grid.data(), {2}, {2}}, {1, 1}, {1, 1});
        CHECK(grid[2].x == 1 && grid[2].y == self && grid[2].z == 7);
        CHECK(grid[0].z == 7 && grid[1].z == 0 && grid[3].z == 0);
    });
}

GROUP_TEST(blocks_that_do_not_fit_are_refused_before_they_start)
{
    on_ranks(2, [](Group& group) {
        std::vector<float> two(2);
        std::vector<float> five(5);
        const auto sum = weft::Op::sum;
        throws(Cause::invalid, {"5 elements is not 2 blocks of 2"},
               [&] { group.allgather_into(two, five); });
        throws(Cause::invalid, {"the root 2"}, [&] { group.scatter(five, two, 2); });
        throws(Cause::invalid, {"as many counts, not 1"},
               [&] { group.reduce_scatter(five, two, sum, {5}); });
        throws(Cause::invalid, {"do not add up"}, [&] {
            group.reduce_scatter(five, two, sum, {SIZE_MAX, 6});
        });
        throws(Cause::invalid, {"its block has 2"}, [&] {
            group.reduce_scatter(five, two, sum, {1, 4});
        });
        throws(Cause::invalid, {"both lists"}, [&] { group.alltoall_into(five, two, {1, 4}); });
        throws(Cause::unsupported, {"bit_or"},
               [&] { group.reduce_scatter(five, two, weft::Op::bit_or); });
        check_carries_on(group);
    });
}

GROUP_TEST(ranks_that_disagree_on_blocks_are_named_to_all)
{
    on_ranks(3, [](Group& group) {
        const bool is_odd_one = group.rank() == 2;
        std::vector<int> own(is_odd_one ? 2 : 1);
        std::vector<int> all(3 * own.size());
        throws(Cause::mismatch, {"rank 2", "an allgather of 2 int32", "an allgather of 1 int32"},
               [&] { group.allgather_into(own, all); });
        throws(Cause::mismatch, {"a scatter from rank 0 of", "a gather of", "at rank 1"},
               [&] { is_odd_one ? group.scatter(all, own, 0) : group.gather_into(own, all, 1); });

        all.resize(is_odd_one ? 4 : 3);
        const Error error =
            throws(Cause::mismatch, {"rank 1 has 1 elements for rank 2, which expects 2"}, [&] {
                group.alltoall_into(std::vector<int>(3), all, {1, 1, 1},
                                    {1, is_odd_one ? 2u : 1u, 1});
            });
        CHECK(blames(error, {1, 2}));

        // Sizes that travel ahead of a value are never taken for data, whatever its length.
        for (std::size_t size = 8; size <= 64; size += 8) {
            std::string bytes(3 * size, 0);
            throws(Cause::mismatch, {"a gather or an allgather"}, [&] {
                is_odd_one ? void(group.allgather(1))
                           : group.allgather_into(std::vector<std::byte>(size),
                                                  std::as_writable_bytes(std::span{bytes}));
            });
        }
        check_carries_on(group);
    });
}

} // namespace weft::test
