// Device memory that goes away under weft, and a driver that fails.
#include "fixture.h"

#include "contract/collectives/members.h"

namespace weft::test {
namespace {

// From `a` on the host, in two pieces so that no adapter reads it, until some of it has landed.
const Op& begin_long_write(Endpoint& a, const Registered& region)
{
    const std::size_t half = region.size() / 2;
    Op& op = a.outgoing(region.size());
    const std::array halves{iovec{op.data(), half}, iovec{op.data() + half, half}};
    post([&] { return fi_writev(a.ep(), halves.data(), nullptr, 2, B, 0, region.at(B).key, &op); });
    wait_until([&] { return region.read(8) != blank(8); });
    return op;
}

} // namespace

DEVICE_PAIR(freed_memory_fails_a_short_operation_and_nothing_else)
{
    need_stand_in("compute-sanitizer would report these copies, rightly");
    Registered gone{b, blank(8)};
    const Window window{a, A, 8};
    gone.free();
    const auto check_fault = [](const Op& op, std::string_view words) {
        CHECK_CONTAINS(fails_with(FI_EFAULT, op).text, words);
    };
    for (const Op* local :
         {&gone.send(A), &gone.write_to(window.at()), &gone.read_from(window.at())})
        check_fault(*local, "CUDA cannot copy the buffer (CUDA_ERROR_INVALID_VALUE)");
    for (const Op* remote :
         {&write(a, gone.at(B), 8), &read(a, gone.at(B), 8), &fetch_add(a, gone.at(B))})
        check_fault(*remote, "its device cannot copy that memory");
    a.send(B, 8);
    check_fault(gone.receive(), "CUDA cannot copy");
    check_blank(window.bytes());
    check_round_trip();
}

DEVICE_PAIR(freed_memory_behind_a_long_message_never_arrives_as_a_success)
{
    need_stand_in("compute-sanitizer would report these copies, rightly");
    Registered target{b, blank(3 * MiB)};
    target.free();
    const Op& unharmed = a.send(B, 3 * MiB);
    fails_with(FI_EFAULT, target.receive());
    succeeds(unharmed);

    Registered source{a, blank(3 * MiB)};
    source.free();
    const Op& receive = b.receive(3 * MiB);
    CHECK_CONTAINS(fails_with(FI_EFAULT, source.send(B)).text, "a payload for it cannot be read");
    CHECK_NE(finishes(receive).err, 0);
}

// As the samples that call cudaDeviceReset before MPI_Finalize.
DEVICE_PAIR(a_reset_of_the_device_harms_neither_later_buffers_nor_the_close)
{
    for (std::uint64_t seed = 0; seed < 2; ++seed) {
        Registered from{a, pattern(MiB, seed), Allocator::plain};
        Registered to{b, blank(MiB)};
        const Op& send = from.send(B);
        succeeds(to.receive());
        succeeds(send);
        check_pattern(to.read(), seed);
        check_cuda(CUDA(cuDevicePrimaryCtxReset_v2)(0));
        from.forget();
        to.forget();
    }
}

TEST(closing_the_last_domain_frees_all_pinned_memory)
{
    {
        Pair pair{with_devices};
        const Registered from{pair.a, pattern(MiB, 1)};
        from.send(B);
        check_received(pair.b.receive(MiB), MiB, 1);
    }
    if (const auto counts = counts_of_stand_in())
        CHECK_EQ(counts->pinned_bytes, 0);
}

DEVICE_PAIR(nothing_lands_in_a_device_region_after_it_has_closed)
{
    check_wins_race(3, [&] {
        Registered device{b, blank(32 * MiB)};
        const Op& written = begin_long_write(a, device);
        device.region.reset();
        device.write(blank(device.size()));
        const bool was_cut = finishes(written).err == FI_ECANCELED;
        settle();
        check_blank(device.read());
        return was_cut;
    });
}

DEVICE_PAIR(a_reset_under_a_transfer_fails_it_and_touches_nothing_that_has_gone)
{
    for (const bool closes_at_once : {false, true}) {
        check_wins_race(3, [&] {
            Registered device{b, blank(32 * MiB)};
            const Op& written = begin_long_write(a, device);
            check_cuda(CUDA(cuDevicePrimaryCtxReset_v2)(0));
            device.forget();
            if (closes_at_once)
                device.region.reset();
            return finishes(written).err == (closes_at_once ? FI_ECANCELED : FI_EFAULT);
        });
    }
    check_round_trip();
}

DEVICE_PAIR(a_region_closes_though_its_memory_has_been_freed_under_a_read)
{
    need_stand_in("compute-sanitizer would report these copies, rightly");
    Registered device{b, pattern(32 * MiB, 1)};
    const Op& op = read(a, device.at(B), device.size());
    wait_until([&] { return op.has_begun(); });
    device.free();
    device.region.reset(); // It aborts if that fails.
    const DeviceMemory at_the_same_address{pattern(32 * MiB, 2)};
    if (finishes(op).err == 0)
        check_pattern(op.buffer, 1);
}

DEVICE_PAIR(a_truncated_message_that_has_not_landed_is_a_fault)
{
    need_stand_in("compute-sanitizer would report these copies, rightly");
    Registered gone{b, blank(8)};
    gone.free();
    a.send(B, 16);
    CHECK_EQ(fails_with(FI_EFAULT, gone.receive()).len, 0);
}

DEVICE_PAIR(a_copy_that_fails_after_it_was_accepted_fails_its_operation)
{
    const Registered device{b, blank(8)};
    cause(StandInTrouble::failed_waits);
    a.send(B, 8);
    CHECK_CONTAINS(fails_with(FI_EFAULT, device.receive()).text, "CUDA_ERROR_ILLEGAL_ADDRESS");
    fails_with(FI_EFAULT, device.send(A));
    fails_with(FI_EFAULT, write(a, device.at(B), 8));
}

DEVICE_PAIR(without_pinned_memory_everything_still_arrives)
{
    cause(StandInTrouble::no_pinned_memory);
    const Registered from{a, pattern(MiB, 1), Allocator::pooled};
    const Registered to{b, blank(MiB)};
    from.send(B);
    succeeds(to.receive());
    check_pattern(to.read(), 1);
}

TEST(a_buffer_that_the_driver_cannot_place_is_not_taken_for_the_hosts)
{
    Pair pair{with_devices};
    const DeviceMemory device{blank(8)};
    const Owned<fid_weft_layout> layout = open_layout({8, {}});
    const fi_weft_msg msg{device.data(), layout.get(), B, 0, 0, 0, nullptr};
    const fi_weft_ops& weft = extension();
    cause(StandInTrouble::failed_queries);
    CHECK_EQ(weft.send(pair.a.ep(), &msg, 0), -FI_EFAULT);
    fid_mr* region = nullptr;
    CHECK_EQ(fi_mr_reg(pair.a.domain().domain.get(), device.data(), 8, FI_SEND, 0, 0, 0, &region,
                       nullptr),
             -FI_EFAULT);
}

TEST(a_collective_on_freed_memory_fails_untouched)
{
    need_stand_in("compute-sanitizer would report these copies, rightly");
    Members members{1, with_devices};
    members.join();
    Member& member = members.front();
    const Registered source{member.endpoint, blank(8)};
    Registered gone{member.endpoint, blank(8)};
    gone.free();
    const auto sum = [&](const Registered& from, Op& op) {
        return fi_allreduce(member.ep(), from.data(), 8, from.descriptor(), gone.data(),
                            gone.descriptor(), member.group(), FI_UINT8, FI_SUM, 0, &op);
    };
    Op& op = member.endpoint.outgoing(0);
    CHECK_EQ(sum(gone, op), -FI_EFAULT);
    CHECK_EQ(sum(source, op), 0);
    fails_with(FI_EFAULT, op);
}

} // namespace weft::test
