// Many ranks that start at random moments and all send at once.
#include "support/pair.h"

namespace weft::test {

namespace {

constexpr std::size_t rank_count = 16;

std::size_t size_between(std::size_t from, std::size_t to)
{
    const std::array sizes{inject_sized, eager_sized, inject_sized, rendezvous_sized()};
    return sizes[(from + 2 * to) % sizes.size()];
}

// Like an MPI rank, it closes as soon as its own part is done, whatever the others are doing.
void run_rank(const Channel& launcher, std::size_t rank, std::uint64_t seed)
{
    const Note note{"rank", rank};
    Random random{soak_seed() + seed * rank_count + rank};
    sleep_ms(static_cast<unsigned>(random.below(20)));
    Endpoint endpoint;
    launcher.write(endpoint.name());
    for (std::size_t peer = 0; peer < rank_count; ++peer)
        CHECK_EQ(endpoint.insert(launcher.read()), peer);
    sleep_ms(static_cast<unsigned>(random.below(3)));

    std::array<const Op*, rank_count> sends{};
    std::array<const Op*, rank_count> receives{};
    for (std::size_t to = 0; to < rank_count; ++to)
        sends[to] = &endpoint.send(to, size_between(rank, to), {.seed = rank * rank_count + to});
    for (std::size_t from = 0; from < rank_count; ++from)
        receives[from] = &endpoint.receive(size_between(from, rank), {.source = from});
    for (std::size_t peer = 0; peer < rank_count; ++peer) {
        const Note peer_note{"peer", peer};
        succeeds(*sends[peer]);
        check_received(*receives[peer], size_between(peer, rank), peer * rank_count + rank);
    }
    CHECK_EQ(endpoint.counters().on(current_link().kind, Counter::peers), rank_count - 1);
}

void start_up(std::uint64_t seed)
{
    std::vector<std::unique_ptr<Process>> children;
    children.reserve(rank_count);
    for (std::size_t rank = 0; rank < rank_count; ++rank)
        children.push_back(std::make_unique<Process>(
            [&](const Channel& launcher) { run_rank(launcher, rank, seed); }));

    std::vector<Name> names;
    names.reserve(rank_count);
    for (const auto& child : children)
        names.push_back(child->read());
    for (const auto& child : children)
        for (const Name& name : names)
            child->write(name);
    for (const auto& child : children)
        child->join();
}

} // namespace

TEST_ON_EACH_LINK(sixteen_ranks_that_start_at_random_and_all_send_at_once_never_hang)
{
    for (std::uint64_t seed = 1; seed <= (soaking() ? 200 : in_guest() ? 2 : 5); ++seed) {
        const Note note{"seed", seed};
        start_up(seed);
    }
}

} // namespace weft::test
