// Low limits on locked memory.
#include "fixture.h"
#include "support/network.h"

namespace weft::test {
namespace {

constexpr std::size_t tiny_limit = 64 * KiB;
constexpr std::size_t too_large = MiB;

// A message and a write each way, and a read of what was written.
void trade(Endpoint& endpoint, fi_addr_t peer, const Channel& other, std::size_t size)
{
    const Window window{endpoint, peer, size};
    announce(window.at(), other);
    const Place remote = learn_window(peer, other);
    const Op& send = endpoint.send(peer, size, {.seed = 1});
    check_received(endpoint.receive(size), size, 1);
    succeeds(send);
    succeeds(write(endpoint, remote, size, {.seed = 2}));
    const Op& fetched = read(endpoint, remote, size);
    succeeds(fetched);
    check_pattern(fetched.buffer, 2);
    other.signal();
    other.await();
    check_pattern(window.bytes(), 2);
}

void check_silent_under_a_tiny_limit(LinkKind link)
{
    limit_locked_memory(tiny_limit);
    const auto talk = [&] {
        Pair pair;
        check_delivered(pair.a.send(B, zero_copy_sized), pair.b.receive(zero_copy_sized));
        CHECK_EQ(pair.b.counters().on(link, Counter::messages_received), 2);
    };
    CHECK_EQ(stderr_of(talk), "");
}

// Returns what this process wrote to stderr.
std::string trade_over_tcp(Role role, const Channel& other)
{
    return stderr_of([&] {
        Endpoint endpoint{with_rma};
        trade(endpoint, connect_as(role, endpoint, other), other, 40'000);
        CHECK_EQ(endpoint.counters().on(LinkKind::tcp, Counter::messages_received), 2);
    });
}

// The limit, if any, leaves little more than the link has taken.
void trade_by_copying(bool limited, const Channel& other)
{
    if (limited) // The kernel refuses a device's descriptor once its owner has given up root.
        limit_locked_memory(8 * MiB);
    Endpoint endpoint{with_rma};
    const fi_addr_t peer = connect(endpoint, other);
    if (limited)
        limit_locked_memory(pinned_bytes() + tiny_limit);
    CHECK_EQ(stderr_of([&] { trade(endpoint, peer, other, too_large); }), "");
    check_stayed_on_verbs(endpoint);
    if (limited)
        CHECK_GE(on_verbs(endpoint, Counter::copied_bytes), 3 * too_large);
}

} // namespace

TEST(a_tiny_limit_on_locked_memory_goes_unmentioned_without_an_adapter)
{
    const Setting no_adapter{"FI_WEFT_IFACE", "lo"};
    const Setting no_shm{"FI_WEFT_LINKS", "verbs,tcp"};
    check_silent_under_a_tiny_limit(LinkKind::tcp);
}

TEST(a_tiny_limit_on_locked_memory_goes_unmentioned_while_all_peers_are_local)
{
    use_verbs("shm,verbs,tcp");
    check_silent_under_a_tiny_limit(LinkKind::shm);
}

TEST(a_tiny_limit_on_locked_memory_is_named_once_and_the_peer_is_reached_over_tcp)
{
    use_verbs();
    for_each_role([](Role role) {
        Process limited{[&](const Channel& parent) {
            limit_locked_memory(tiny_limit);
            const std::string said = trade_over_tcp(role, parent);
            CHECK_CONTAINS(said, "ulimit -l");
            CHECK_EQ(moves_to_tcp_in(said), 1);
        }};
        CHECK_EQ(trade_over_tcp(opposite(role), limited), "");
        limited.join();
    });
}

TEST(a_side_that_cannot_register_a_large_buffer_copies_it)
{
    use_verbs();
    Process limited{[](const Channel& parent) { trade_by_copying(true, parent); }};
    trade_by_copying(false, limited);
    limited.join();
}

TEST(two_sides_that_cannot_register_a_large_buffer_both_copy_it)
{
    use_verbs();
    Process limited{[](const Channel& parent) { trade_by_copying(true, parent); }};
    trade_by_copying(true, limited);
    limited.join();
}

TEST(the_usual_limit_of_8_mib_admits_the_link_and_a_larger_message)
{
    use_verbs();
    limit_locked_memory(8 * MiB);
    const auto take_part = [](const Channel& other) {
        Endpoint endpoint{with_rma};
        trade(endpoint, connect(endpoint, other), other, 12 * MiB);
        check_stayed_on_verbs(endpoint);
    };
    Process child{take_part};
    take_part(child);
    child.join();
}

} // namespace weft::test
