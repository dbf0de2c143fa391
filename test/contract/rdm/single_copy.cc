// The two ways of a long payload within a host. on_single_copy.sh runs other cases on the kernel's.
#include "support/window.h"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <csignal>

namespace weft::test {

namespace {

constexpr std::size_t long_size = 3 * MiB + 5;
constexpr Options with_rma{.caps = one_sided_caps};

class Way {
public:
    explicit Way(const char* use) : use_{"FI_WEFT_SINGLE_COPY", use} {}

private:
    Setting only_shm_{"FI_WEFT_LINKS", "shm"};
    Setting use_;
};

void need_kernels_copy()
{
    if (process_vm_readv(getpid(), nullptr, 0, nullptr, 0, 0) != 0 && errno == ENOSYS)
        skip("needs process_vm_readv, which qemu-user lacks");
}

std::uint64_t copied_once(const Endpoint& endpoint)
{
    return endpoint.counters().total(Counter::single_copy_bytes);
}

// Returns how many bytes a has taken in; b takes twice as many.
std::size_t move_each_kind(Pair& pair)
{
    pair.check_round_trip();
    check_delivered(pair.a.send(B, long_size), pair.b.receive(long_size));
    const Window window{pair.b, B, long_size};
    const Op& written = write(pair.a, window.at(), long_size);
    const Op& fetched = read(pair.a, window.at(), long_size);
    succeeds(written);
    succeeds(fetched);
    check_pattern(fetched.buffer, written.seed);
    window.check_guards();
    return long_size;
}

} // namespace

TEST(the_kernel_copies_long_messages_writes_and_reads_when_told_to)
{
    need_kernels_copy();
    const Way way{"on"};
    Pair pair{with_rma};
    const std::size_t size = move_each_kind(pair);
    CHECK_EQ(copied_once(pair.a), size);
    CHECK_EQ(copied_once(pair.b), 2 * size);
}

TEST(a_message_that_the_kernel_copies_needs_no_receive_if_it_could_have_been_eager)
{
    need_kernels_copy();
    const Way way{"on"};
    Pair pair;
    pair.check_round_trip();
    const Op& send = pair.a.send(B, 64 * KiB);
    succeeds(send);
    CHECK_EQ(copied_once(pair.b), 64 * KiB);
    check_received(pair.b.receive(64 * KiB), send);
}

TEST(the_ring_carries_everything_in_a_sandbox_that_kills_on_the_kernels_copy)
{
    const Way way{"off"};
    deny_system_call(SYS_process_vm_readv, Refusal::fatal);
    Pair pair{with_rma};
    for (unsigned round = 0; round < 6; ++round)
        move_each_kind(pair);
    CHECK_EQ(copied_once(pair.a) + copied_once(pair.b), 0);
}

TEST(the_ring_silently_takes_over_where_the_kernels_copy_is_denied)
{
    const Way way{"on"};
    deny_system_call(SYS_process_vm_readv);
    Pair pair{with_rma};
    CHECK_EQ(stderr_of([&] {
                 move_each_kind(pair);
                 move_each_kind(pair);
             }),
             "");
    CHECK_EQ(copied_once(pair.a) + copied_once(pair.b), 0);
}

TEST(by_default_both_ways_are_tried)
{
    need_kernels_copy();
    const Way way{"auto"};
    Pair pair;
    constexpr std::size_t count = 24;
    for (std::size_t round = 0; round < count; ++round)
        check_delivered(pair.a.send(B, MiB), pair.b.receive(MiB));
    CHECK_GT(copied_once(pair.b), 0);
    CHECK_LT(copied_once(pair.b), count * MiB);
}

// A parent may read from its child even under Yama.
TEST(the_kernel_copies_from_a_sender_that_is_stopped)
{
    need_kernels_copy();
    const Way way{"on"};
    Process sender{[](const Channel& parent) {
        Endpoint endpoint;
        const Op& send = endpoint.send(connect(endpoint, parent), long_size, {.seed = 1});
        raise(SIGSTOP);
        succeeds(send);
    }};
    Endpoint endpoint;
    connect(endpoint, sender);
    sender.await_stop();
    check_received(endpoint.receive(long_size), long_size, 1);
    sender.resume();
    sender.join();
}

// The receiver gets to the RTS before it can know what has become of the sender.
TEST(no_byte_is_taken_from_a_buffer_that_its_sender_has_back)
{
    const Way way{"on"};
    const Setting impatient{"FI_WEFT_TIMEOUT", "200ms"};
    Process receiver{[](const Channel& parent) {
        Endpoint endpoint;
        connect(endpoint, parent);
        const Op& receive = endpoint.receive(long_size);
        parent.signal();
        raise(SIGSTOP);
        fails_with(FI_ECONNRESET, receive);
        check_blank(receive.buffer);
    }};
    Endpoint endpoint;
    const fi_addr_t peer = connect(endpoint, receiver);
    receiver.await();
    receiver.await_stop();
    Op& send = endpoint.send(peer, long_size);
    CHECK_CONTAINS(stderr_of([&] { endpoint.close(); }), "gives up");
    std::ranges::fill(send.buffer, 7);
    receiver.resume();
    receiver.join();
}

TEST(a_read_that_the_kernel_has_copied_counts_though_its_region_closes_before_the_target_knows)
{
    need_kernels_copy();
    const Way way{"on"};
    Pair pair{with_rma};
    pair.check_round_trip();
    Window window{pair.b, B, long_size};
    const Op& fetched = read(pair.a, window.at(), long_size);
    wait_until([&] { return copied_once(pair.a) > 0; });
    pair.b.detach();
    succeeds(fetched);
    window.close();
    pair.b.attach();
    wait_until([&] { return pair.b.counters().total(Counter::served) == 1; });
    CHECK_EQ(pair.b.counters().total(Counter::denied), 0);
}

TEST(closing_a_region_waits_for_a_copy_that_has_begun)
{
    need_kernels_copy();
    const Way way{"on"};
    constexpr std::size_t size = 8 * MiB;
    constexpr unsigned rounds = 20;
    Process target{[](const Channel& parent) {
        Endpoint endpoint{with_rma};
        connect(endpoint, parent);
        for (unsigned round = 0; round < rounds; ++round) {
            Window window{endpoint, A, size};
            std::ranges::fill(window.bytes(), 1);
            announce(window.at(), parent);
            parent.await();
            window.close();
            for (std::size_t at = size; at > 0; at -= 4 * KiB) // quickly, and against the copy
                window.bytes()[at - 1] = 2;
            parent.await();
        }
    }};
    Endpoint endpoint{with_rma};
    const fi_addr_t peer = connect(endpoint, target);
    for (unsigned round = 0; round < rounds; ++round) {
        const std::uint64_t before = copied_once(endpoint);
        const Op& fetched = read(endpoint, learn_window(peer, target), size);
        wait_until([&] { return copied_once(endpoint) > before; });
        target.signal();
        wait_until([&] { return fetched.done(); });
        CHECK(std::memchr(fetched.buffer.data(), 2, size) == nullptr);
        endpoint.forget_done();
        target.signal();
    }
    target.join();
}

// The two take turns to be stopped, so the loan is made and revoked before its borrower sees it.
TEST(no_byte_is_taken_from_a_region_that_has_closed)
{
    const Way way{"on"};
    Process target{[](const Channel& parent) {
        Endpoint endpoint{with_rma};
        Window window{endpoint, A, long_size};
        window.fill(1);
        connect(endpoint, parent);
        announce(window.at(), parent);
        endpoint.expect_unowned();
        raise(SIGSTOP);
        endpoint.next_unowned();
        window.close();
        window.fill(2);
        parent.signal();
        parent.await();
    }};
    Process initiator{[&](const Channel& parent) {
        Endpoint endpoint{with_rma};
        const Place start = learn_window(connect(endpoint, target), target);
        parent.signal();
        parent.await();
        const Op& fetched = read(endpoint, start, long_size);
        write(endpoint, start, 0, {.data = 1}); // It shows that the read has arrived.
        raise(SIGSTOP);
        CHECK_CONTAINS(fails_with(FI_ECANCELED, fetched).text, "closed during the transfer");
        check_blank(fetched.buffer);
    }};
    initiator.await();
    target.await_stop();
    initiator.signal();
    initiator.await_stop();
    target.resume();
    target.await();
    initiator.resume();
    initiator.join();
    target.signal();
    target.join();
}

} // namespace weft::test
