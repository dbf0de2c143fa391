// libweftgroup on arrays that are on a device.
#include "fixture.h"

#include "support/job.h"
#include "support/network.h"

#include <weft/group.h>

#include <numeric>

namespace weft::test {
namespace {

// `prepare` runs first in each rank's process.
void on_two_ranks(
    const std::function<void(Group& group)>& body,
    const std::function<void(std::size_t rank)>& prepare = [](std::size_t) {})
{
    const std::string tracker = "127.0.0.1:" + free_port();
    Job{2,
        [&](Rank& rank) {
            prepare(rank.index);
            Group group = Group::join(tracker, static_cast<int>(rank.index), 2);
            body(group);
        }}
        .join();
}

std::vector<int> multiples_of(int factor, std::size_t count)
{
    std::vector<int> values(count);
    std::ranges::generate(values, [factor, next = 0]() mutable { return factor * next++; });
    return values;
}

struct Numbers : DeviceMemory {
    explicit Numbers(const std::vector<int>& values)
        : DeviceMemory{
              {reinterpret_cast<const std::uint8_t*>(values.data()), values.size() * sizeof(int)}}
    {}

    int* first() const { return reinterpret_cast<int*>(data()); }
    std::span<int> span() const { return {first(), size() / sizeof(int)}; }
    Tensor tensor(int ordinal) const
    {
        return {first(), DataType::int32, {span().size()}, ordinal};
    }
    std::vector<int> values() const
    {
        std::vector<int> seen(span().size());
        std::memcpy(seen.data(), read().data(), size());
        return seen;
    }
};

void check_fails(Future<> future, Cause cause, std::string_view words)
{
    try {
        future.get();
    } catch (const Error& error) {
        CHECK_EQ(error.cause(), cause);
        return CHECK_CONTAINS(error.what(), words);
    }
    fail("nothing was thrown");
}

} // namespace

TEST(a_group_sends_reduces_and_gathers_spans_on_a_device)
{
    on_two_ranks([](Group& group) {
        CHECK(group.has_device_memory());
        for (const std::size_t count : {3, 100'000}) {
            const Numbers own{multiples_of(group.rank() + 1, count)};
            const Numbers other{multiples_of(0, count)};
            Future<> sent = group.start_send(own.span(), 1 - group.rank(), 0);
            group.receive(other.span(), 1 - group.rank(), 0);
            sent.get();
            CHECK(other.values() == multiples_of(2 - group.rank(), count));

            CHECK(group.allgather(own.span()).back() == multiples_of(2, count));
            group.allreduce(own.span());
            CHECK(own.values() == multiples_of(3, count));
            group.broadcast(other.span(), 1);
            CHECK(other.values() == multiples_of(1, count));
        }
    });
}

TEST(a_view_of_a_device_array_lands_as_its_transpose)
{
    on_two_ranks([](Group& group) {
        const Numbers matrix{multiples_of(1 - group.rank(), 6)};
        if (group.rank() == 0)
            return group.send(View{matrix.first(), {2, 3}}, 1, 0);
        group.receive(View{matrix.first(), {3, 2}}.transposed(), 0, 0);
        CHECK(matrix.values() == std::vector{0, 3, 1, 4, 2, 5});
    });
}

TEST(tensors_on_devices_travel_beside_fused_ones_on_the_host)
{
    on_two_ranks([](Group& group) {
        Tensors tensors{group};
        for (int step = 0; step < 3; ++step) {
            const std::array on_device{Numbers{multiples_of(1, 5)}, Numbers{multiples_of(2, 5)}};
            std::array on_host{multiples_of(3, 5), multiples_of(4, 5)};
            std::array futures{tensors.allreduce("a", on_device[0].tensor(group.rank())),
                               tensors.allreduce("b", on_host[0]),
                               tensors.allreduce("c", on_device[1].tensor(group.rank())),
                               tensors.allreduce("d", on_host[1])};
            for (Future<>& future : futures)
                future.get();
            CHECK(on_device[0].values() == multiples_of(2, 5) &&
                  on_device[1].values() == multiples_of(4, 5));
            CHECK(on_host[0] == multiples_of(6, 5) && on_host[1] == multiples_of(8, 5));
            CHECK_EQ(tensors.allgather("e", on_device[1].tensor(0)).get().values<int>()[9], 16);
        }

        const Numbers device{multiples_of(1, 5)};
        std::vector<int> host = multiples_of(1, 5);
        check_fails(tensors.allreduce("a", group.rank() == 0 ? device.tensor(0) : Tensor{host}),
                    Cause::mismatch,
                    "rank 0 has it on a device, but rank 1 has it in the CPU's memory");
    });
}

TEST(a_device_tensor_fails_untouched_if_some_rank_has_no_device_memory)
{
    on_two_ranks(
        [](Group& group) {
            CHECK_EQ(group.has_device_memory(), group.rank() == 0);
            const Numbers device{multiples_of(1, 5)};
            check_fails(Tensors{group}.allreduce("a", device.tensor(0)), Cause::unsupported,
                        "unless weft offers device memory at every rank");
        },
        [](std::size_t rank) {
            if (rank == 1)
                unsetenv("FI_HMEM");
        });
}

} // namespace weft::test
