// Small messages that share work requests.
#include "recorded.h"

namespace weft::test {

TEST(a_burst_of_small_sends_shares_work_requests_and_arrives_with_no_further_call)
{
    const RecordedRail rail;
    constexpr std::size_t burst = 64;
    WarmPair pair;
    // Each millisecond for which the sender is preempted costs one more request.
    check_wins_race(5, [&] {
        std::vector<Transfer> transfers;
        transfers.reserve(burst);
        for (std::size_t message = 0; message < burst; ++message)
            transfers.push_back({pair.a.outgoing(8), pair.b.receive(8)});
        settle();

        pair.a.detach();
        const std::uint64_t requests = growth_of(pair.a, Counter::work_requests, [&] {
            for (const Transfer& transfer : transfers)
                pair.a.start_send(transfer.send, B);
            for (const Transfer& transfer : transfers)
                check_received(transfer.receive, transfer.send);
        });
        pair.a.attach();
        for (const Transfer& transfer : transfers)
            succeeds(transfer.send);
        report("work requests for 64 sends", static_cast<double>(requests), "");
        return requests <= 12; // Running out of credit alone would make it 16.
    });
    check_stayed_on_verbs(pair.a);
}

} // namespace weft::test
