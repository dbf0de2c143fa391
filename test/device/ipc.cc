// Copies between the devices of two processes, and the cache of their handles.
#include "fixture.h"

#include "support/usage.h"

#include <csignal>

namespace weft::test {
namespace {

constexpr std::size_t size = 256 * KiB;

void send_one(Endpoint& own, fi_addr_t peer, std::uint64_t seed, std::size_t bytes = size)
{
    const Registered buffer{own, pattern(bytes, seed)};
    succeeds(buffer.send(peer));
}

void receive_into(const Registered& buffer, std::uint64_t seed)
{
    succeeds(buffer.receive());
    check_pattern(buffer.read(), seed);
}

std::size_t free_memory()
{
    const InContext current;
    std::size_t free = 0;
    std::size_t total = 0;
    check_cuda(CUDA(cuMemGetInfo_v2)(&free, &total));
    return free;
}

void await_no_imports()
{
    if (counts_of_stand_in())
        wait_until([] { return counts_of_stand_in()->open == 0; });
}

} // namespace

TEST(messages_writes_and_reads_go_from_device_to_device_with_one_import)
{
    constexpr std::size_t whole = 4 * size;
    between_processes(
        [](Endpoint& own, fi_addr_t peer, const Channel& other) {
            const Registered buffer{own, blank(whole)};
            receive_into(buffer, 1);
            const Place theirs = learn_window(peer, other);
            buffer.write(blank(whole));
            // From the middle of its allocation to the middle of this one.
            Op& op = own.incoming(0);
            post([&] {
                return fi_read(own.ep(), buffer.data() + 7, size, buffer.descriptor(), peer,
                               size + 1, theirs.key, &op);
            });
            succeeds(op);
            check_same(ByteView{buffer.read()}.subspan(7, size),
                       ByteView{pattern(whole, 1)}.subspan(size + 1, size));
            check_blank(ByteView{buffer.read()}.subspan(7 + size));

            announce(buffer.at(0), other);
            other.await();
            check_pattern(buffer.read(), 1);
            CHECK_EQ(bytes_between_devices(own), 2 * whole + size);
            if (const auto counts = counts_of_stand_in())
                CHECK_EQ(counts->opened, 1);
        },
        [](Endpoint& own, fi_addr_t peer, const Channel& other) {
            const Registered buffer{own, pattern(whole, 1)};
            succeeds(buffer.send(peer));
            announce(buffer.at(0), other);
            succeeds(buffer.write_to(learn_window(peer, other)));
            other.signal();
        });
}

TEST(a_truncated_message_fills_its_device_buffer_and_no_more)
{
    between_processes(
        [](Endpoint& own, fi_addr_t, const Channel&) {
            const Registered buffer{own, blank(size)};
            Op& op = own.incoming(0);
            post([&] {
                return fi_trecv(own.rx(), buffer.data(), size / 2, buffer.descriptor(),
                                FI_ADDR_UNSPEC, 0, 0, &op);
            });
            CHECK_EQ(fails_with(FI_ETRUNC, op).olen, size / 2);
            check_pattern(ByteView{buffer.read()}.first(size / 2), 1);
            check_blank(ByteView{buffer.read()}.last(size / 2));
            CHECK_EQ(bytes_between_devices(own), size / 2);
        },
        [](Endpoint& own, fi_addr_t peer, const Channel&) { send_one(own, peer, 1); });
}

// UCX's issue 7110, and libfabric's 10162.
TEST(memory_without_a_handle_is_staged_and_can_still_be_the_target)
{
    using enum Allocator;
    static constexpr std::array without{pooled, virtual_memory, managed};
    between_processes(
        [](Endpoint& own, fi_addr_t, const Channel&) {
            for (const Allocator allocator : without) {
                const Registered buffer{own, blank(size), allocator};
                const std::uint64_t before = bytes_between_devices(own);
                receive_into(buffer, 1);
                CHECK_EQ(bytes_between_devices(own), before);
                receive_into(buffer, 2);
                CHECK_EQ(bytes_between_devices(own), before + size);
            }
        },
        [](Endpoint& own, fi_addr_t peer, const Channel&) {
            for (const Allocator allocator : without) {
                succeeds(Registered{own, pattern(size, 1), allocator}.send(peer));
                send_one(own, peer, 2);
            }
        });
}

// UCX's pull request 2738. The region outlives the memory, as in Open MPI's cache.
TEST(an_address_that_is_allocated_again_never_gives_the_old_bytes)
{
    static constexpr std::uint64_t rounds = 20;
    between_processes(
        [](Endpoint& own, fi_addr_t, const Channel&) {
            const Registered buffer{own, blank(size)};
            for (std::uint64_t seed = 0; seed < rounds; ++seed)
                receive_into(buffer, seed);
            CHECK_EQ(bytes_between_devices(own), rounds * size);
        },
        [](Endpoint& own, fi_addr_t peer, const Channel&) {
            Registered first{own, pattern(size, 0)};
            succeeds(first.send(peer));
            first.free();
            for (std::uint64_t seed = 1; seed < rounds; ++seed) {
                const DeviceMemory again{pattern(size, seed)};
                CHECK_EQ(again.data(), first.data());
                succeeds(first.send(peer));
            }
        });
}

// UCX's issue 4410.
TEST(imports_stay_bounded_however_many_allocations_are_sent)
{
    constexpr std::uint64_t peers = 3;
    static constexpr std::uint64_t each = 70;
    static constexpr std::size_t bytes = 65 * KiB;
    std::deque<Process> senders;
    for (std::uint64_t i = 0; i < peers; ++i) {
        senders.emplace_back([](const Channel& parent) {
            Endpoint own{with_devices};
            const fi_addr_t peer = connect(own, parent);
            std::deque<Registered> kept;
            parent.await();
            for (std::uint64_t seed = 0; seed < each; ++seed)
                succeeds(kept.emplace_back(own, pattern(bytes, seed)).send(peer));
            parent.sleep_until_readable();
        });
    }
    Endpoint own{with_devices};
    const Registered buffer{own, blank(bytes)};
    for (const Process& sender : senders) {
        connect(own, sender);
        sender.signal();
        for (std::uint64_t seed = 0; seed < each; ++seed) {
            receive_into(buffer, seed);
            if (const auto counts = counts_of_stand_in())
                CHECK_LE(counts->open, 128);
        }
    }
    CHECK_EQ(bytes_between_devices(own), peers * each * bytes);
    await_no_imports(); // though their owners keep them
}

// UCX's issues 4410 and 10346. The stand-in ends a process that touches such an import.
TEST(memory_that_its_owner_frees_comes_back_while_neither_side_calls_weft)
{
    static constexpr std::size_t bytes = 32 * MiB;
    between_processes(
        [](Endpoint& own, fi_addr_t, const Channel& other) {
            const Registered buffer{own, blank(bytes)};
            receive_into(buffer, 1);
            CHECK_EQ(bytes_between_devices(own), bytes);
            other.signal();
            other.sleep_until_readable();
        },
        [](Endpoint& own, fi_addr_t peer, const Channel& other) {
            Registered buffer{own, pattern(bytes, 1)};
            succeeds(buffer.send(peer));
            other.await();
            own.detach();
            const std::size_t before = free_memory();
            buffer.free();
            wait_until([&] { return free_memory() >= before + bytes; });
            own.attach();
        });
}

TEST(the_owner_tells_a_peer_that_is_still_busy_to_close_what_it_has_freed)
{
    between_processes(
        [](Endpoint& own, fi_addr_t, const Channel& other) {
            const Registered buffer{own, blank(size)};
            // Sooner than it would go for being idle.
            check_wins_race(5, [&] {
                other.write_value(true);
                receive_into(buffer, 1);
                const Stopwatch since_its_use;
                await_no_imports();
                return since_its_use.elapsed().count() < 0.9;
            });
            other.write_value(false);
        },
        [](Endpoint& own, fi_addr_t peer, const Channel& other) {
            while (other.read_value<bool>())
                send_one(own, peer, 1);
        });
}

// UCX's issues 3192 and 6560.
TEST(two_endpoints_and_the_program_itself_can_have_one_handle_open)
{
    Process owner{[](const Channel& parent) {
        Endpoint own{with_devices};
        const Registered buffer{own, pattern(size, 1)};
        CUipcMemHandle handle{};
        const InContext current;
        check_cuda(CUDA(cuIpcGetMemHandle)(&handle, buffer.address()));
        parent.write_value(handle);
        for (int i = 0; i < 2; ++i)
            succeeds(buffer.send(connect(own, parent)));
        parent.await();
    }};
    const InContext current;
    CUdeviceptr theirs = 0;
    check_cuda(CUDA(cuIpcOpenMemHandle_v2)(&theirs, owner.read_value<CUipcMemHandle>(),
                                           CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    {
        std::array<Endpoint, 2> endpoints{Endpoint{with_devices}, Endpoint{with_devices}};
        for (Endpoint& own : endpoints) {
            connect(own, owner);
            receive_into({own, blank(size)}, 1);
            CHECK_EQ(bytes_between_devices(own), size);
        }
    }
    Bytes seen = blank(size);
    check_cuda(CUDA(cuMemcpyDtoH_v2)(seen.data(), theirs, size));
    check_pattern(seen, 1);
    check_cuda(CUDA(cuIpcCloseMemHandle)(theirs));
    if (const auto counts = counts_of_stand_in())
        CHECK_EQ(counts->open, 0);
    owner.signal();
    owner.join();
}

// Only one context of a device may open a handle.
TEST(a_handle_that_the_driver_will_not_open_is_staged)
{
    between_processes(
        [](Endpoint& own, fi_addr_t, const Channel& other) {
            const Registered buffer{own, blank(size)};
            CUcontext second = nullptr;
            CUdeviceptr theirs = 0;
            check_cuda(CUDA(cuCtxCreate_v2)(&second, 0, 0));
            check_cuda(CUDA(cuIpcOpenMemHandle_v2)(&theirs, other.read_value<CUipcMemHandle>(),
                                                   CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
            receive_into(buffer, 1);
            if (counts_of_stand_in())
                CHECK_EQ(bytes_between_devices(own), 0);
            check_cuda(CUDA(cuIpcCloseMemHandle)(theirs));
            other.signal();
        },
        [](Endpoint& own, fi_addr_t peer, const Channel& other) {
            const Registered buffer{own, pattern(size, 1)};
            CUipcMemHandle handle{};
            const InContext current;
            check_cuda(CUDA(cuIpcGetMemHandle)(&handle, buffer.address()));
            other.write_value(handle);
            succeeds(buffer.send(peer));
            other.await();
        });
}

TEST(a_dead_peers_imports_are_closed_and_what_it_had_lent_fails)
{
    Process victim{[](const Channel& parent) {
        Endpoint own{with_devices};
        const fi_addr_t peer = connect(own, parent);
        const Registered buffer{own, pattern(size, 1)};
        succeeds(buffer.send(peer));
        buffer.send(peer, 1);
        poll_forever();
    }};
    Endpoint own{with_devices};
    const fi_addr_t peer = connect(own, victim);
    const Registered buffer{own, blank(size)};
    receive_into(buffer, 1);
    own.await_unexpected({.tag = 1});
    const Op& directed = own.receive(8, {.tag = 2, .source = peer});
    victim.kill();
    fails_with(FI_ECONNRESET, directed);
    if (const auto counts = counts_of_stand_in())
        CHECK_EQ(counts->open, 0);
    fails_with(FI_ECONNRESET, buffer.receive(1));
}

// Its reply is lent, and the initiator has stopped before it could fetch that.
TEST(a_read_of_a_device_region_that_has_closed_gets_none_of_its_later_bytes)
{
    Process initiator{[](const Channel& parent) {
        Endpoint own{with_devices};
        const Place theirs = learn_window(connect(own, parent), parent);
        const Registered buffer{own, blank(size)};
        parent.signal();
        parent.await();
        const Op& op = buffer.read_from(theirs);
        raise(SIGSTOP);
        fails_with(FI_ECANCELED, op);
        check_blank(buffer.read());
    }};
    Endpoint own{with_devices};
    connect(own, initiator);
    Registered window{own, pattern(size, 1)};
    announce(window.at(0), initiator);
    initiator.await();
    own.detach();
    initiator.signal();
    initiator.await_stop();
    own.attach();
    settle();
    window.region.reset();
    window.write(pattern(size, 2));
    initiator.resume();
    initiator.join();
}

// The owner waits for a copy that has begun, but not for a process that has stopped.
TEST(a_copy_that_outlasts_its_region_is_wiped)
{
    need_stand_in("only the stand-in stops in the middle of a copy");
    const Setting no_kernel_copies{"FI_WEFT_SINGLE_COPY", "off"};
    Process initiator{[](const Channel& parent) {
        Endpoint own{with_devices};
        const Place theirs = learn_window(connect(own, parent), parent);
        const Registered buffer{own, blank(size)};
        cause(StandInTrouble::stop_in_copy);
        fails_with(FI_ECANCELED, buffer.read_from(theirs));
        check_same(buffer.read(), Bytes(size));
    }};
    Endpoint own{with_devices};
    connect(own, initiator);
    Registered window{own, pattern(size, 1)};
    announce(window.at(0), initiator);
    initiator.await_stop();
    const Stopwatch closing;
    window.region.reset();
    CHECK_GE(closing.elapsed().count(), 0.05);
    window.write(pattern(size, 2));
    initiator.resume();
    initiator.join();
}

} // namespace weft::test
