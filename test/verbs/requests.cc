// How many work requests, reads at once and registrations an operation takes on one rail.
#include "recorded.h"

#include <rdma/fi_tagged.h>

#include <algorithm>

namespace weft::test {
namespace {

// Both sides count. One more in eight rounds is allowed, for credits and acknowledgements.
std::vector<shim::Request> check_requests_each(std::size_t expected, std::size_t rounds,
                                               const std::string& what,
                                               const std::function<void()>& operation)
{
    const Note note{"operation", what};
    operation();
    settle();
    auto requests = requests_during([&] {
        for (std::size_t round = 0; round < rounds; ++round)
            operation();
    });
    report("work requests for " + what,
           static_cast<double>(requests.size()) / static_cast<double>(rounds), "");
    const Note empty{"those with no bytes", std::ranges::count(requests, 0, &shim::Request::size)};
    CHECK_GE(requests.size(), expected * rounds);
    CHECK_LE(requests.size(), expected * rounds + (rounds + 7) / 8);
    return requests;
}

// With its receive posted first, and from the same buffers each time.
std::vector<shim::Request> check_requests_of_send(VerbsPair& pair, std::size_t size,
                                                  std::size_t expected, std::size_t rounds)
{
    const Pages pages{MiB};
    fill(pages.bytes.first(size), size);
    return check_requests_each(expected, rounds, "a send of " + std::to_string(size) + " bytes",
                               [&] { pair.send_as_it_is(pages.bytes.first(size)); });
}

} // namespace

TEST(a_connection_starts_shallow_on_one_rail_and_a_long_transfer_deepens_it_on_both)
{
    const SoftDevices devices{"net0,net1"};
    shim::pretend("record");
    VerbsPair pair;
    settle();
    const std::vector<shim::QueuePair> at_first = shim::record().queue_pairs;
    CHECK_EQ(at_first.size(), 2); // One at each end.
    for (const shim::QueuePair& one : at_first)
        CHECK_LE(one.depth, 31);

    const Pages pages{zero_copy_sized};
    pair.send_from(pages.bytes);
    const auto is_deep = [](const shim::QueuePair& one) { return one.depth >= deep_queue; };
    wait_until([&] {
        return std::ranges::count_if(shim::record().queue_pairs, is_deep) == 2 * SoftDevices::count;
    });
    pair.send_from(pages.bytes);
    check_stayed_on_verbs(pair.a);
    CHECK_EQ(on_verbs(pair.a, Counter::reconnects), 0);
}

TEST(a_send_of_up_to_8_kib_is_one_work_request)
{
    const RecordedRail rail;
    WarmPair pair;
    for (const std::size_t size : {std::size_t{8}, 8 * KiB})
        check_requests_of_send(pair, size, 1, soaking() ? 2000 : 100);
}

TEST(a_peer_that_pauses_gets_the_acknowledgement_that_was_delayed)
{
    const RecordedRail rail;
    WarmPair pair;
    const Pages pages{MiB};
    const std::uint64_t before = on_verbs(pair.b, Counter::work_requests);
    for (int message = 0; message < 2; ++message)
        pair.send_as_it_is(pages.bytes.first(8 * KiB));
    wait_until([&] { return on_verbs(pair.b, Counter::work_requests) > before; });
}

TEST(a_send_is_one_work_request_again_soon_after_a_direct_access)
{
    const RecordedRail rail;
    WarmPair pair;
    const Window window{pair.b, B, 8};
    await_direct_access(pair.a, window.at());
    const Pages pages{page_size};
    for (int message = 0; message < 8; ++message)
        pair.send_from(pages.bytes.first(8));
    check_requests_of_send(pair, 8, 1, 100);
}

TEST(a_long_send_is_a_send_a_read_and_a_send)
{
    const RecordedRail rail;
    WarmPair pair;
    for (const std::size_t size : {lent_sized, MiB}) {
        const std::size_t rounds = soaking() ? 100 : size == MiB ? 3 : 16;
        const auto requests = check_requests_of_send(pair, size, 3, rounds);
        CHECK_EQ(number_of(IBV_WR_RDMA_READ, requests), rounds);
    }
}

TEST(a_small_put_or_get_is_one_work_request)
{
    const RecordedRail rail;
    WarmPair pair;
    const Window window{pair.b, B, 8};
    await_direct_access(pair.a, window.at());
    const std::size_t rounds = soaking() ? 2000 : 50;
    const auto puts = check_requests_each(1, rounds, "a put of 8 bytes",
                                          [&] { succeeds(write(pair.a, window.at(), 8)); });
    CHECK_EQ(number_of(IBV_WR_RDMA_WRITE, puts), rounds);
    const auto gets = check_requests_each(1, rounds, "a get of 8 bytes",
                                          [&] { succeeds(read(pair.a, window.at(), 8)); });
    CHECK_EQ(number_of(IBV_WR_RDMA_READ, gets), rounds);
}

TEST(each_of_a_burst_of_long_sends_is_announced_before_its_call_returns)
{
    const RecordedRail rail;
    WarmPair pair;
    std::vector<Op*> sends;
    while (sends.size() < 8)
        sends.push_back(&pair.a.outgoing(MiB));
    for (Op* send : sends) {
        shim::forget_requests();
        pair.a.start_send(*send, B);
        CHECK_GE(number_of(IBV_WR_BIND_MW, shim::record().requests), 1);
    }
    for (const Op* send : sends)
        check_delivered(*send, pair.b.receive(MiB));
}

TEST(a_receive_that_the_adapter_cannot_fill_asks_for_its_payload_before_the_call_returns)
{
    const RecordedRail rail;
    WarmPair pair;
    const Op& send = pair.a.send(B, MiB);
    settle();
    Op& receive = pair.b.incoming(MiB);
    const std::array halves{iovec{receive.data(), MiB / 2},
                            iovec{receive.data() + MiB / 2, MiB / 2}};
    shim::forget_requests();
    CHECK_EQ(fi_trecvv(pair.b.ep(), halves.data(), nullptr, 2, A, 0, 0, &receive), 0);
    CHECK(!shim::record().requests.empty());
    check_delivered(send, receive);
}

TEST(a_stream_of_64_kib_messages_has_8_reads_in_flight)
{
    const RecordedRail rail;
    WarmPair pair;
    std::vector<Transfer> transfers;
    constexpr std::size_t messages = 32;
    transfers.reserve(messages);
    for (std::size_t message = 0; message < messages; ++message)
        transfers.push_back({pair.a.outgoing(lent_sized), pair.b.receive(lent_sized)});

    // Or the receiver's thread would take each message as it came, faster than they are sent.
    shim::forget_requests();
    shim::hold_next_read();
    for (const Transfer& transfer : transfers)
        pair.a.start_send(transfer.send, B);
    wait_until(shim::is_holding_a_read);
    settle();
    shim::release_held_read();
    for (const Transfer& transfer : transfers)
        check_delivered(transfer.send, transfer.receive);
    const std::size_t most = shim::record().most_reads_in_flight;
    report("reads in flight", static_cast<double>(most), "");
    CHECK_GE(most, 8);
}

// They first climb through the buffer, so that each lies outside all before it, and then scatter.
TEST(different_slices_of_one_buffer_make_at_most_4_registrations)
{
    const RecordedRail rail;
    constexpr std::size_t longest = 48 * KiB;
    const std::size_t slices = soaking() ? 2000 : 60;
    const Pages pages{8 * MiB};
    const std::size_t room = pages.bytes.size() - longest;
    WarmPair pair;
    pair.send_from(Pages{longest}.bytes); // The buffer of b gets its full size.

    const auto both = [&](Counter which) {
        return on_verbs(pair.a, which) + on_verbs(pair.b, which);
    };
    const std::uint64_t registrations = both(Counter::registrations);
    const std::uint64_t by_rdma = both(Counter::rdma_bytes);
    Random random{1 + soak_seed()};
    std::uint64_t bytes = 0;
    for (std::size_t slice = 0; slice < slices; ++slice) {
        const std::size_t offset =
            slice < slices / 2 ? slice * (room / (slices / 2)) : random.below(room);
        const Buffer part = pages.bytes.subspan(offset, longest - random.below(8 * KiB));
        slice % 2 == 0 ? pair.send_from(part) : pair.receive_into(part);
        bytes += part.size();
        pair.a.forget_done();
    }
    const std::uint64_t made = both(Counter::registrations) - registrations;
    report("registrations", static_cast<double>(made), "for " + std::to_string(slices) + " slices");
    CHECK_LE(made, 4);
    CHECK_GT(registrations_of(pages.bytes).size(), 0);
    CHECK_LE(registrations_of(pages.bytes).size(), 4);
    CHECK_GE(both(Counter::rdma_bytes) - by_rdma, bytes);
}

} // namespace weft::test
