// Large transfers over two adapters.
#include "soft_devices.h"
#include "support/network.h"

namespace weft::test {
namespace {

std::size_t striped_size()
{
    return soaking() ? 9 * MiB + 1 : MiB + 1;
}

// Each device must carry at least half of its even share.
void check_both_carry(const SoftDevices& devices, const std::function<void()>& transfer)
{
    const std::array before{devices.packets(0), devices.packets(1)};
    transfer();
    for (std::size_t device = 0; device < before.size(); ++device) {
        const Note note{"device", device};
        CHECK_GE(devices.packets(device) - before[device], striped_size() / SoftDevices::mtu / 4);
    }
}

// Returns once the first has arrived, with a function that checks all of them.
std::function<void()> send_small_messages(Pair& pair)
{
    std::vector<Transfer> transfers;
    for (const std::size_t size : {8, 5'000, 0, 100})
        transfers.push_back(pair.start(Arrival::expected, size, 5'000));
    finishes(transfers.front().receive);
    return [transfers] {
        for (const Transfer& transfer : transfers)
            check_delivered(transfer.send, transfer.receive);
    };
}

void write_with_messages_behind(Pair& pair, const Window& window)
{
    const Op& written = write(pair.a, window.at(), striped_size());
    const auto check_small_messages = send_small_messages(pair);
    check_same(window.bytes(), written.buffer);
    check_small_messages();
    succeeds(written);
    window.check_guards();
}

} // namespace

TEST(both_devices_carry_a_large_message_and_a_large_write_with_small_messages_behind)
{
    const SoftDevices devices{"net0,net1"};
    VerbsPair pair;
    pair.await_all_rails();
    check_both_carry(devices, [&] {
        const Transfer large = pair.start(Arrival::expected, striped_size(), striped_size());
        send_small_messages(pair)();
        check_delivered(large.send, large.receive);
    });
    const Window window{pair.b, B, striped_size()};
    check_both_carry(devices, [&] { write_with_messages_behind(pair, window); });
    check_stayed_on_verbs(pair.a);
}

TEST(both_devices_carry_a_large_direct_write_and_a_large_direct_read)
{
    const SoftDevices devices{"net0,net1"};
    VerbsPair pair;
    pair.await_all_rails();
    const Window window{pair.b, B, striped_size()};
    const auto check_direct = [&](const std::function<void()>& access) {
        await_direct_access(pair.a, window.at());
        check_both_carry(devices,
                         [&] { CHECK_EQ(growth_of(pair.a, Counter::direct_accesses, access), 1); });
    };
    check_direct([&] { write_with_messages_behind(pair, window); });
    check_direct([&] {
        const Op& fetched = read(pair.a, window.at(), striped_size());
        succeeds(fetched);
        check_same(fetched.buffer, window.bytes());
    });
}

TEST(a_second_device_is_left_alone_until_a_large_transfer)
{
    const SoftDevices devices{"net0,net1"};
    const std::uint64_t before = devices.packets(1);
    VerbsPair pair;
    for (int round = 0; round < 20; ++round)
        pair.check_round_trip();
    CHECK_EQ(devices.packets(1), before);
    pair.await_all_rails();
    CHECK_GT(devices.packets(1), before);
}

TEST(a_device_that_one_side_leaves_out_carries_nothing)
{
    const SoftDevices devices{"net0,net1"};
    for_each_role([&](Role role) {
        const std::uint64_t before = devices.packets(0);
        Endpoint with_both;
        const Setting second_only{"FI_WEFT_IFACE", "net1"};
        Endpoint with_one;
        Endpoint& a = role == Role::client ? with_both : with_one;
        Endpoint& b = role == Role::client ? with_one : with_both;
        introduce({&a, &b});
        check_delivered(a.send(B, MiB), b.receive(MiB));
        check_delivered(b.send(A, MiB), a.receive(MiB));
        check_stayed_on_verbs(a);
        CHECK_LT(devices.packets(0) - before, 20); // Those of a connection that failed, at most.
    });
}

} // namespace weft::test
