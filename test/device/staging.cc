// Transfers through pinned memory: each allocator, contexts, and order with the program's copies.
#include "fixture.h"

#include <rdma/fi_atomic.h>

#include <thread>

namespace weft::test {
namespace {

// Around a pipeline's fragments, and around the sizes that a link treats differently.
constexpr std::array sizes{std::size_t{1}, 4 * KiB + 1, 64 * KiB + 1,
                           300 * KiB,      2 * MiB,     5 * MiB + 3};

CUcontext current_context()
{
    CUcontext context = nullptr;
    check_cuda(CUDA(cuCtxGetCurrent)(&context));
    return context;
}

} // namespace

// UCX's issues 7110 and 7194, and libfabric's 10162.
DEVICE_PAIR(each_allocator_and_the_host_work_in_every_pairing)
{
    using enum Allocator;
    const std::array all{plain, pooled, virtual_memory, managed, pinned_host};
    std::uint64_t seed = 0;
    for (const Allocator source : all) {
        for (const Allocator target : all) {
            const std::size_t size = sizes[++seed % (sizes.size() - 1)];
            const Note note{"seed", seed};
            const Registered from{a, pattern(size, seed), source};
            const Registered to{b, blank(size), target};
            const Op& send = from.send(B);
            succeeds(to.receive());
            check_pattern(to.read(), seed);
            succeeds(send);

            to.write(blank(size));
            succeeds(from.write_to(to.at(B)));
            from.write(blank(size));
            succeeds(from.read_from(to.at(B)));
            check_pattern(from.read(), seed);
        }
    }
}

// libfabric's issue 11231. The stand-in runs no copy until it is waited for.
DEVICE_PAIR(a_kernel_sees_the_data_as_soon_as_any_completion_says_so)
{
    for (const std::size_t size : sizes) {
        const Note note{"size", size};
        const Registered device{b, blank(size)};
        const Op& receive = device.receive();
        const Op& send = a.send(B, size);
        CHECK_EQ(succeeds(receive).buf, device.data());
        check_pattern(device.read(), send.seed);

        const Op& written = write(a, device.at(B), size);
        succeeds(written);
        check_pattern(device.read(), written.seed);
    }
}

DEVICE_PAIR(a_delivered_message_is_on_the_device_though_its_entry_waits_for_an_earlier_one)
{
    const Registered device{b, blank(inject_sized)};
    const Op& long_receive = b.receive(64 * MiB, {.tag = 1});
    device.receive();
    a.send(B, 64 * MiB, {.tag = 1});
    const Op& short_send = a.send(B, inject_sized, {.flags = FI_DELIVERY_COMPLETE});
    succeeds(short_send);
    check_pattern(device.read(), short_send.seed);
    succeeds(long_receive);
}

DEVICE_PAIR(a_send_follows_the_programs_own_copy_that_has_just_returned)
{
    const Registered device{a, blank(eager_sized)};
    const Bytes contents = pattern(eager_sized, 1);
    {
        const InContext current;
        check_cuda(CUDA(cuMemcpyHtoD_v2)(device.address(), contents.data(), contents.size()));
    }
    device.send(B);
    check_received(b.receive(eager_sized), eager_sized, 1);
}

DEVICE_PAIR(a_long_payload_has_several_copies_under_way_in_little_pinned_memory)
{
    const Registered from{a, pattern(16 * MiB, 1), Allocator::pooled};
    from.send(B);
    check_received(b.receive(16 * MiB), 16 * MiB, 1);
    if (const auto counts = counts_of_stand_in()) {
        CHECK_GE(counts->most_queued, 3);
        CHECK_EQ(counts->strict_waits, 0);
        CHECK_LE(counts->pinned_bytes, 2 * MiB + KiB);
    }
}

// Each writer stops in the middle of its payload, where its target holds a pipeline for it.
TEST(more_transfers_than_pipelines_all_arrive_in_bounded_pinned_memory)
{
    constexpr std::size_t size = 4 * MiB;
    const Setting only_shm{"FI_WEFT_LINKS", "shm"};
    const auto domain = std::make_shared<const Domain>(with_devices);
    Endpoint target{domain};
    std::deque<Endpoint> senders;
    std::deque<Registered> buffers;
    for (std::uint64_t tag = 0; tag < 20; ++tag) {
        Endpoint& sender = senders.emplace_back(domain);
        succeeds(sender.send(sender.insert(target.name()), 8,
                             {.tag = 99, .flags = FI_DELIVERY_COMPLETE}));
        buffers.emplace_back(target, blank(size));
        sender.send(0, size, {.tag = tag, .seed = tag});
    }
    // The receives start the transfers together. A send is too slow, as it fills its buffer first.
    settle();
    std::vector<const Op*> receives(buffers.size());
    for (std::uint64_t tag = 0; tag < buffers.size(); ++tag)
        receives[tag] = &buffers[tag].receive(tag);
    for (std::uint64_t tag = 0; tag < senders.size(); ++tag) {
        succeeds(*receives[tag]);
        check_pattern(buffers[tag].read(), tag);
    }
    if (const auto counts = counts_of_stand_in()) {
        CHECK_GT(counts->pinned_bytes, 16 * MiB);
        CHECK_LE(counts->pinned_bytes, 32 * MiB + KiB);
    }
}

// UCX's issue 9498. Neither application calls weft while the payload moves.
TEST_ON_EACH_LINK(the_progress_thread_enters_each_buffers_context_and_callers_keep_theirs)
{
    Options options = with_devices;
    options.progress = FI_PROGRESS_AUTO;
    Pair pair{options};
    CUcontext own = nullptr;
    check_cuda(CUDA(cuCtxCreate_v2)(&own, 0, 0));
    const Registered from{pair.a, pattern(3 * MiB, 1), Allocator::pooled};
    const Registered to{pair.b, blank(3 * MiB), Allocator::plain, own};
    pair.a.detach();
    pair.b.detach();
    const Op& receive = to.receive();
    from.send(B);
    CHECK_EQ(current_context(), own);
    check_cuda(CUDA(cuCtxPopCurrent_v2)(&own));

    const Bytes wanted = pattern(3 * MiB, 1);
    wait_until([&] { return to.read() == wanted; });
    pair.b.attach();
    succeeds(receive);
    CHECK_EQ(current_context(), nullptr);
}

DEVICE_PAIR(one_buffer_can_have_pieces_on_the_host_and_on_the_device)
{
    for (const std::size_t size : sizes) {
        const Bytes whole = pattern(2 * size + 5, size);
        const ByteView bytes{whole};
        const Registered first{a, bytes.first(size)};
        Bytes middle{&whole[size], &whole[size + 5]};
        const Registered last{a, bytes.last(size), Allocator::pooled};
        const std::array pieces{iovec{first.data(), size}, iovec{middle.data(), 5},
                                iovec{last.data(), size}};
        std::array<void*, 3> descriptors{first.descriptor(), nullptr, last.descriptor()};

        Op& send = a.outgoing(0);
        post([&] { return fi_tsendv(a.ep(), pieces.data(), descriptors.data(), 3, B, 0, &send); });
        check_received(b.receive(whole.size()), whole.size(), size);
        succeeds(send);

        Op& receive = a.incoming(0);
        post([&] {
            return fi_trecvv(a.rx(), pieces.data(), descriptors.data(), 3, B, 0, 0, &receive);
        });
        const Op& answer = b.send(A, whole.size());
        succeeds(receive);
        const ByteView answered{answer.buffer};
        check_same(first.read(), answered.first(size));
        check_same(middle, answered.subspan(size, 5));
        check_same(last.read(), answered.last(size));
    }
}

TEST(a_datagram_goes_from_a_device_to_a_device)
{
    Options options{.caps = FI_TAGGED | FI_HMEM};
    options.type = FI_EP_DGRAM;
    Endpoint a{options};
    Endpoint b{options};
    introduce({&a, &b});
    const Registered from{a, pattern(KiB, 1)};
    const Registered to{b, blank(KiB)};
    const Op& receive = to.receive();
    succeeds(from.send(B));
    succeeds(receive);
    check_pattern(to.read(), 1);
}

TEST_ON_EACH_LINK(atomics_from_threads_with_domains_of_their_own_lose_nothing)
{
    constexpr std::uint64_t each = 200;
    const DeviceMemory cell{Bytes(8)};
    const auto add = [&] {
        Options options = with_devices;
        options.mr_mode = FI_MR_VIRT_ADDR;
        Pair pair{options};
        const auto region =
            pair.b.domain().open_device_region(std::array{iovec{cell.data(), 8}}, remote_rights, 1);
        for (std::uint64_t i = 0; i < each; ++i)
            succeeds(fetch_add(pair.a, {B, cell.address(), 1}));
    };
    std::jthread other{add};
    add();
    other.join();
    std::uint64_t sum = 0;
    std::memcpy(&sum, cell.read().data(), sizeof sum);
    CHECK_EQ(sum, 2 * each);
}

} // namespace weft::test
