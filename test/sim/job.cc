#include "sim/job.h"

#include "support/check.h"

namespace weft::sim {
namespace {

// A lossy link is acknowledged this often, and so keeps no more than this at rest.
constexpr std::size_t most_unacknowledged = 8_KiB;
// With such a budget, no job here can use up what may be granted.
constexpr std::size_t ample_budget = 64_MiB;

} // namespace

Job::Job(Random& random, const Shape& shape, Events& events)
    : network(random, shape, events), messages(random, network), accesses(random, network),
      random_(random), has_failed_(network.ends().size())
{
    messages.may_fence = accesses.may_fence = random.one_in(3);
    network.on_arrival = [this](End& end) { messages.on_arrival(end); };
    network.after_step = [this](End& end) {
        check_step(end);
        disturb(end);
    };
}

// ---- Calls

void Job::run(unsigned calls, unsigned one_sided_percent)
{
    const std::uint64_t steps_per_call = 2 + random_.up_to(64);
    End* end = &network.any_end();
    for (; calls > 0; --calls) {
        // Runs of calls on one link give it a backlog, however many links there are.
        if (random_.one_in(3))
            end = random_.one_in(2) ? end->far : &network.any_end();
        if (end->node.is_running())
            act(*end, one_sided_percent);
        for (std::uint64_t steps = random_.below(steps_per_call); steps > 0; --steps)
            network.step();
    }
}

void Job::act(End& end, unsigned one_sided_percent)
{
    if (random_.below(100) >= one_sided_percent)
        messages.act(end);
    else if (random_.one_in(40))
        accesses.close_region(end);
    else
        accesses.start(end);
    check_completions();
    messages.check_budget(end.rank);
}

void Job::close(Rank rank)
{
    Node& node = network[rank];
    if (!node.is_running())
        return;
    node.is_closed = true;
    node.engine.close();
    for (Peer& peer : node.peers)
        node.engine.take_leave(peer);
    messages.on_closed(rank);
    accesses.on_closed(rank);
}

bool Job::review(const Activity& activity)
{
    bool has_let_go = false;
    for (Rank rank = 0; rank < network.size(); ++rank) {
        Engine& engine = network[rank].engine;
        if (network[rank].is_dead || !engine.receiver().backlog().is_holding_back())
            continue;
        engine.receiver().review_backlog(activity);
        has_let_go |= !engine.ready_list().empty();
    }
    return has_let_go;
}

void Job::finish()
{
    network.settle();
    for (Rank rank = 0; rank < network.size(); ++rank) {
        if (network[rank].is_running())
            messages.check_budget(rank);
    }
    // Receiving a message may lift a fence, and let more come.
    for (bool goes_on = true; goes_on;) {
        goes_on = messages.wind_down([this] { check_completions(); });
        goes_on |= review({});
        network.settle();
    }

    messages.check_all_have_ended();
    accesses.check_all_have_ended();
    accesses.check_memory();
    for (const End& end : network.ends()) {
        if (!end.node.is_dead)
            check_at_rest(end);
    }
    for (Rank rank = 0; rank < network.size(); ++rank) {
        if (!network[rank].is_dead)
            check_nothing_is_left(network[rank]);
    }
}

// ---- Checks

void Job::check_step(const End& end)
{
    const Peer& peer = end.peer;
    // A real path would go on by itself, into buffers that their owners have back.
    if (peer.has_ended())
        CHECK_EQ(end.bulk_reads.under_way(), 0);
    if (peer.state == PeerState::failed && !has_failed_[end.index]) {
        const test::Note note{"cause", peer.cause};
        CHECK(peer.error == FI_ECONNRESET || peer.error == FI_ETIMEDOUT);
        // Of two that close at once, one may leave before the other has its goodbye.
        CHECK(end.is_doomed || (end.node.is_closed && end.far->peer.has_ended()));
        has_failed_[end.index] = true;
        messages.on_peer_failed(end);
    }
    if (!peer.has_ended() && !end.far->peer.has_ended()) {
        CHECK_LE(peer.sender.credit, end.far->peer.receiver.credit.remaining);
        // What has been let go of can never be asked for again.
        if (!end.link.is_lossless && !peer.link.is_lossless)
            CHECK_LE(peer.outbox.released(), end.far->peer.inbound.processed);
    }
    check_completions(end.rank);
}

void Job::check_completions()
{
    for (Rank rank = 0; rank < network.size(); ++rank)
        check_completions(rank);
}

void Job::check_completions(Rank rank)
{
    Node& node = network[rank];
    while (node.completions.unread() > 0 || node.completions.has_failure()) {
        CHECK(!node.is_closed);
        const std::optional<Failure> failure = node.completions.pop_failure();
        const Completion completion =
            failure ? Completion{failure->entry, FI_ADDR_NOTAVAIL} : node.completions.pop();
        const test::Note note{"error text", failure ? failure->text : ""};
        if (completion.entry.flags & (FI_RMA | FI_ATOMIC))
            accesses.check_entry(completion.entry, failure ? &*failure : nullptr);
        else
            messages.check_entry(rank, completion, failure ? &*failure : nullptr);
    }
}

void Job::check_at_rest(const End& end) const
{
    const test::Note from{"rank", end.rank};
    const test::Note to{"peer", end.far->rank};
    const Peer& peer = end.peer;
    if (peer.state != PeerState::open) {
        CHECK(peer.has_ended() || peer.state == PeerState::unconnected);
        CHECK_EQ(peer.outbox.blocks(), 0);
        CHECK_EQ(peer.receiver.credit.remaining, 0);
        return;
    }
    CHECK(!end.is_doomed && !end.node.is_closed && !end.far->node.is_closed);
    CHECK_EQ(end.far->peer.inbound.processed, peer.outbox.end());
    CHECK_LE(peer.outbox.end() - peer.outbox.released(),
             peer.link.is_lossless ? 0 : most_unacknowledged);
    CHECK_EQ(peer.sender.credit, end.far->peer.receiver.credit.remaining);
    if (network.shape().unexpected_max >= ample_budget)
        CHECK_GE(peer.sender.credit, GrantedCredit::first_window / 2);
}

void Job::check_nothing_is_left(Node& node)
{
    Engine& engine = node.engine;
    CHECK(!engine.expects_input() && !engine.has_deferred_output() && engine.ready_list().empty());
    CHECK_EQ(engine.sender().records_in_use() + engine.bulk_records_in_use(), 0);
    std::size_t granted = 0;
    std::size_t blocks = 0;
    for (const Peer& peer : node.peers) {
        granted += peer.receiver.credit.remaining;
        blocks += peer.outbox.blocks();
    }
    CHECK_EQ(engine.outbox_blocks().in_use(), blocks);
    if (node.is_closed)
        return; // Its unexpected messages go with the engine.
    CHECK_EQ(engine.receiver().records_in_use(), 0);
    const Budget& budget = engine.receiver().budget();
    CHECK_EQ(budget.free() + granted, budget.total());
    CHECK_EQ(engine.receiver().backlog().bytes(), 0);
    CHECK(!engine.receiver().backlog().is_holding_back());
}

} // namespace weft::sim
