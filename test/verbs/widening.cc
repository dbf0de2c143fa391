// What may happen while a connection that is in use gets its deep queue pairs.
#include "recorded.h"
#include "support/adapters.h"
#include "support/network.h"

#include <algorithm>

namespace weft::test {
namespace {

constexpr std::size_t long_burst = 32;          // More than the starter has room or credit for.
constexpr std::size_t unbatched_size = 5 * KiB; // No two share a packet.
constexpr std::size_t uncopied_size = 33 * KiB; // Shorter reads would run out of buffers first.

std::vector<const Op*> send_burst(Endpoint& sender, fi_addr_t to)
{
    std::vector<const Op*> sends;
    sends.reserve(long_burst);
    for (std::size_t message = 0; message < long_burst; ++message)
        sends.push_back(&sender.send(to, unbatched_size));
    return sends;
}

void pass_bursts_both_ways(Pair& pair)
{
    const std::vector<const Op*> from_a = send_burst(pair.a, B);
    const std::vector<const Op*> from_b = send_burst(pair.b, A);
    for (std::size_t message = 0; message < long_burst; ++message) {
        check_delivered(*from_a[message], pair.b.receive(unbatched_size));
        check_delivered(*from_b[message], pair.a.receive(unbatched_size));
    }
}

std::size_t live_queue_pairs()
{
    return std::ranges::count_if(shim::record().queue_pairs,
                                 [](const shim::QueuePair& one) { return one.handle != nullptr; });
}

bool has_waiting_request()
{
    return std::ranges::any_of(
        shim::record().connect_requests,
        [](const shim::ConnectRequest& one) { return one.waiting != nullptr; });
}

// A sender whose connect request waits at a stopped peer, and a sibling on the same link.
class StuckWidening {
public:
    StuckWidening()
    {
        introduce({&sibling_, &bystander_});
        check_sibling_is_served();
        settle();
        queue_pairs_before_ = live_queue_pairs();
        address = connect_as(Role::server, sender, peer); // That side makes the connect requests.
        const Place place = learn_window(address, peer);
        await_direct_access(sender, place);
        CHECK(!has_waiting_request());
        peer.stop();
        // Its adapter still serves reads, so these leave nothing that fi_close has to deliver.
        wait_until([&] {
            for (std::size_t i = 0; i < long_burst; ++i)
                read(sender, place, uncopied_size);
            succeeds(read(sender, place, uncopied_size));
            sender.forget_done();
            return has_waiting_request();
        });
    }

    void check_sibling_is_served()
    {
        check_delivered(sibling_.send(B, 8), bystander_.receive(8));
        check_delivered(bystander_.send(A, 8), sibling_.receive(8));
    }

    // Siw gives a request up after 10 s, so a call that waits for that takes about as long.
    void check_does_not_stall(const std::function<void()>& body)
    {
        const Stopwatch stopwatch;
        body();
        check_sibling_is_served();
        report("time until the sibling was served", stopwatch.elapsed().count(), "s");
        CHECK_LT(stopwatch.elapsed().count(), 5.0);
    }

    void check_leaves_nothing()
    {
        wait_until([&] { return live_queue_pairs() == queue_pairs_before_; });
        for (const shim::ConnectRequest& request : shim::record().connect_requests)
            CHECK(!request.waiting && !request.is_abandoned);
        check_sibling_is_served();
        check_stayed_on_verbs(sibling_);
        CHECK_EQ(on_verbs(sibling_, Counter::reconnects), 0);
    }

    Process peer{[](const Channel& parent) {
        Endpoint endpoint{with_rma};
        const Window window{endpoint, connect_as(Role::client, endpoint, parent), uncopied_size};
        announce(window.at(), parent);
        poll_forever();
    }};

private:
    std::shared_ptr<const Domain> domain_ = std::make_shared<const Domain>(with_rma);
    Owned<fid_cq> cq_ = domain_->open_cq();
    Endpoint sibling_{domain_, {.cq = cq_.get()}};
    Endpoint bystander_;
    std::size_t queue_pairs_before_ = 0;

public:
    Endpoint sender{domain_, {.cq = cq_.get()}};
    fi_addr_t address = FI_ADDR_NOTAVAIL;
};

void record_iwarp()
{
    if (!adapters_are_iwarp())
        not_applicable("runs only on iWARP");
    shim::pretend("record");
    use_verbs();
}

} // namespace

// News of the move goes by the starter, and must not arrive before the new queue pair is open.
TEST(a_stream_goes_on_while_the_first_packet_of_its_deep_queue_pair_is_late)
{
    const RecordedRail rail;
    VerbsPair pair;
    shim::delay_new_queue_pairs();
    wait_until([&] {
        pass_bursts_both_ways(pair);
        return shim::is_delaying_a_request();
    });
    settle();
    pass_bursts_both_ways(pair);
    shim::release_delayed_requests();
    warm_up(pair.a, A, pair.b, B);
    for (const Endpoint* endpoint : {&pair.a, &pair.b}) {
        check_stayed_on_verbs(*endpoint);
        CHECK_EQ(on_verbs(*endpoint, Counter::reconnects), 0);
    }
}

TEST(on_iwarp_a_peer_that_is_killed_during_a_connect_request_stalls_no_other)
{
    record_iwarp();
    StuckWidening stuck;
    const Op& receive = stuck.sender.receive(8, {.source = stuck.address});
    send_burst(stuck.sender, stuck.address);
    stuck.check_does_not_stall([&] {
        CHECK(stuck.peer.kill());
        fails_with(FI_ECONNRESET, receive);
    });
    stuck.check_leaves_nothing();
}

TEST(on_iwarp_an_endpoint_that_closes_during_a_connect_request_does_not_stall_its_sibling)
{
    record_iwarp();
    StuckWidening stuck;
    stuck.check_does_not_stall([&] { stuck.sender.close(); });
    CHECK(has_waiting_request());
    stuck.peer.resume();
    stuck.check_leaves_nothing();
}

} // namespace weft::test
