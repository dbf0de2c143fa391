// The memory that each further peer costs.
#include "support/job.h"
#include "support/links.h"
#include "support/usage.h"

#include <malloc.h>

namespace weft::test {

namespace {

// The first peers also pay for what an endpoint needs only once.
constexpr std::size_t first_peers = 8;
constexpr std::size_t further_peers = 32;

struct Traffic {
    std::size_t rounds;
    std::size_t burst; // Messages each way in a round.
    std::vector<std::size_t> sizes;
    bool is_hub_late = false; // It posts its receives once the whole burst has arrived.
};

void exchange_burst(Endpoint& endpoint, fi_addr_t self, fi_addr_t peer, const Traffic& traffic)
{
    const auto size_of = [&](std::size_t i) { return traffic.sizes[i % traffic.sizes.size()]; };
    if (self == 0 && traffic.is_hub_late)
        endpoint.await_unexpected({.tag = traffic.burst - 1, .source = peer});
    std::vector<std::pair<const Op*, const Op*>> transfers;
    transfers.reserve(traffic.burst);
    for (std::size_t i = 0; i < traffic.burst; ++i) {
        transfers.emplace_back(
            &endpoint.receive(size_of(i), {.tag = i, .source = peer}),
            &endpoint.send(peer, size_of(i), {.tag = i, .seed = self * 1000 + i}));
    }
    for (std::size_t i = 0; i < traffic.burst; ++i) {
        check_received(*transfers[i].first, size_of(i), peer * 1000 + i);
        succeeds(*transfers[i].second);
    }
    endpoint.forget_done();
}

// Rank 0 is the hub, and rank 1 holds all its peers, which take turns so that all stay active.
void talk(const Rank& rank, const Endpoints& endpoints, std::size_t peers, const Traffic& traffic)
{
    for (std::size_t round = 0; round < traffic.rounds; ++round) {
        for (fi_addr_t peer = 1; peer <= peers; ++peer) {
            if (rank.index == 0) {
                exchange_burst(*endpoints.all()[0], 0, peer, traffic);
            } else {
                detach_all();
                endpoints.all()[peer - 1]->attach();
                exchange_burst(*endpoints.all()[peer - 1], peer, 0, traffic);
            }
        }
    }
}

// Returns how the hub's resident set grew for each further peer, or on verbs its heap. The rest is
// there the buffers that all peers share, and the driver's queues, which verbs_test measures.
std::int64_t measure_peer_cost(const Traffic& traffic, const Traffic& warm_up = {})
{
    if (sanitized())
        not_applicable("memory is not measured under a sanitizer");
    // Or malloc would keep the test's own large buffers at one measurement and not at the other.
    CHECK_EQ(mallopt(M_MMAP_THRESHOLD, 512 * KiB), 1);
    Job job{2, [&](Rank& rank) {
                const Endpoints endpoints{rank.index == 0 ? 1 : first_peers + further_peers};
                rank.introduce(endpoints.all());
                const auto footprint_with = [&](std::size_t peers) {
                    talk(rank, endpoints, peers, traffic);
                    const std::array footprint{resident_bytes(), private_resident_bytes(),
                                               allocated_bytes()};
                    rank.barrier();
                    return footprint;
                };
                page_in_code();
                talk(rank, endpoints, first_peers, warm_up);
                footprint_with(first_peers); // Lets the test's own heap reach its size.
                const auto before = footprint_with(first_peers);
                const auto after = footprint_with(first_peers + further_peers);
                for (std::size_t i = 0; i < after.size(); ++i)
                    rank.launcher.write_value((after[i] - before[i]) / std::int64_t{further_peers});
            }};
    job.join();
    const auto resident = job[0].read_value<std::int64_t>();
    const auto unshared = job[0].read_value<std::int64_t>();
    report("resident for each further peer", static_cast<double>(resident) / KiB, "KiB");
    report("of which private", static_cast<double>(unshared) / KiB, "KiB");
    if (current_link().kind != LinkKind::verbs)
        return resident;
    const auto heap = job[0].read_value<std::int64_t>();
    report("of which heap", static_cast<double>(heap) / KiB, "KiB");
    return heap;
}

// 256 messages and 330 KiB each way go round every ring at least twice.
void check_cost_of_small_messages(std::size_t burst)
{
    const std::int64_t cost =
        measure_peer_cost({256 / burst, burst, {8, credit_free_size, KiB, 4 * KiB}});
    const std::size_t most = current_link().kind == LinkKind::shm ? 100 * KiB : 16 * KiB;
    CHECK_LT(cost, most);
}

} // namespace

TEST_ON_EACH_LINK(an_active_peer_costs_little_memory)
{
    check_cost_of_small_messages(8);
}

TEST_ON_EACH_LINK(an_active_peer_costs_little_memory_though_its_bursts_overfill_a_ring)
{
    check_cost_of_small_messages(64);
}

// On shm they pass through the sender's pool, which then counts as resident in each receiver too.
TEST_ON_EACH_LINK(large_messages_add_no_more_to_a_peers_cost_than_its_shared_pool)
{
    const std::vector sizes{64 * KiB, MiB};
    // An endpoint keeps the storage of unexpected payloads, whose sizes grow with a peer's window.
    // Without this, chance would decide which measurement pays for it.
    const Traffic warm_up{.rounds = 8, .burst = 2, .sizes = sizes, .is_hub_late = true};
    const std::int64_t cost = measure_peer_cost({1, 2, sizes}, warm_up);
    const std::size_t most = current_link().kind == LinkKind::shm ? MiB + 100 * KiB : 16 * KiB;
    CHECK_LT(cost, most);
}

} // namespace weft::test
