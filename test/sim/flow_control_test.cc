// Floods of small messages over links that break: the backlog is bounded, and nobody deadlocks.
#include "sim/job.h"
#include "sim/seeds.h"

namespace weft::sim {
namespace {

constexpr Activity polling{.is_polling = true};
constexpr std::size_t flood_length = 300;
constexpr std::size_t largest_flooded = 2 * credit_free_max;
constexpr std::size_t largest_cost = Backlog::cost_of(credit_free_max);

// Applications that each send their messages in order, and try again when they are refused.
class Floods {
public:
    Floods(Random& random, std::size_t node_count)
        : job(random, shape_for(random, node_count), events_), random_(random)
    {
        job.disturb = [this](End& end) {
            if (end.can_be_reset() && random_.one_in(500))
                job.network.reset(end);
        };
    }

    // With tags that count up from `first_tag`. `then` follows the last.
    void start(Rank from, Rank to, std::uint64_t first_tag = 0, std::function<void()> then = {})
    {
        senders_.push_back({&job.network.end(from, to), first_tag, flood_length, std::move(then)});
    }

    // All go as far as they can, and then one review passes.
    void pass_time(const Activity& activity)
    {
        for (bool has_moved = true; std::exchange(has_moved, false); job.network.settle()) {
            for (Sender& sender : senders_) {
                while (sender.left > 0 && send(*sender.end, sender.tag)) {
                    has_moved = true;
                    ++sender.tag;
                    if (--sender.left == 0 && sender.then)
                        sender.then();
                }
            }
            job.check_completions();
        }
        job.review(activity);
        job.network.settle();
    }

    // Returns how many reviews it took.
    unsigned wait_for_receives(const Activity& activity = polling)
    {
        unsigned reviews = 0;
        for (job.check_completions(); !job.messages.all_are_received(); ++reviews) {
            CHECK_LT(reviews, 20'000);
            pass_time(activity);
        }
        return reviews;
    }

    // The limit, what was promised within it, and each sender's own share and two batches.
    void check_bounded(Rank rank)
    {
        const Backlog& backlog = job.network[rank].engine.receiver().backlog();
        const Backlog::Limits& limits = backlog.limits();
        // It needs only the last place of a batch.
        const std::size_t last_inject = injects ? Backlog::cost_of(inject_size, true) : 0;
        CHECK_LE(backlog.bytes(),
                 limits.bytes +
                     senders_.size() * 3 * (limits.least_batch * largest_cost + last_inject));
    }

    bool have_all_finished() const
    {
        return std::all_of(senders_.begin(), senders_.end(),
                           [](const Sender& sender) { return sender.left == 0; });
    }

    bool are_all_held_back() const
    {
        return std::all_of(senders_.begin(), senders_.end(),
                           [](const Sender& sender) { return sender.left > 0; });
    }

private:
    struct Sender {
        End* end;
        std::uint64_t tag;
        std::size_t left;
        std::function<void()> then;
    };

    bool send(End& end, std::uint64_t tag)
    {
        return injects ? job.messages.send_tagged(end, inject_size, tag, FI_INJECT)
                       : job.messages.send_tagged(end, random_.up_to(largest_flooded), tag);
    }

    static Shape shape_for(Random& random, std::size_t node_count)
    {
        return {.node_count = node_count,
                .unexpected_max = random.size_up_to(1_MiB),
                .largest = largest_flooded,
                .backlog = {.bytes = random.up_to(16_KiB),
                            .overcommit = 4_KiB,
                            .least_batch = static_cast<std::uint32_t>(1 + random.below(8))}};
    }

    Events events_;

public:
    Job job;
    bool injects = false; // of the largest size, which go whether or not they find credit

private:
    Random& random_;
    std::vector<Sender> senders_;
};

TEST(the_backlog_is_bounded_while_the_receiver_asks_for_nothing)
{
    for_each_seed(40, [](Random& random) {
        Floods floods{random, 4};
        floods.injects = random.one_in(2);
        for (Rank from = 1; from < 4; ++from)
            floods.start(from, 0);
        for (unsigned review = 0; review < 3 * Backlog::slow_period; ++review) {
            floods.pass_time(polling);
            floods.check_bounded(0);
        }
        CHECK(floods.are_all_held_back());
        floods.job.finish();
    });
}

// As the root of a gather, with a receive for something else that stays posted throughout.
TEST(the_backlog_is_bounded_at_a_receiver_that_is_only_slow)
{
    for_each_seed(6, [](Random& random) {
        Floods floods{random, 3};
        Network& network = floods.job.network;
        floods.start(1, 0);
        floods.start(2, 0);
        floods.job.messages.receive_tagged(network.end(0, 1), UINT64_MAX, random.one_in(2));
        for (std::uint64_t tag = 0; tag < flood_length; ++tag) {
            for (auto reviews = 1 + random.below(3); reviews > 0; --reviews)
                floods.pass_time(polling);
            for (auto reviews = random.one_in(30) ? 3 * Backlog::patience : 0; reviews > 0;
                 --reviews)
                floods.pass_time({});
            floods.check_bounded(0);
            for (Rank from = 1; from < 3; ++from)
                floods.job.messages.receive_tagged(network.end(0, from), tag, true);
        }
        floods.job.finish();
    });
}

// As the root of a gather, with a straggler, and a receive for an order to stop.
TEST(a_backlog_grows_slowly_while_the_receiver_waits_for_another_peer)
{
    for_each_seed(6, [](Random& random) {
        Floods floods{random, 3};
        Job& job = floods.job;
        floods.start(1, 0);
        job.messages.receive_tagged(job.network.end(0, 1), UINT64_MAX, random.one_in(2));
        job.messages.receive_tagged(job.network.end(0, 2), UINT64_MAX, true);
        for (unsigned review = 0; review < 3 * Backlog::slow_period; ++review)
            floods.pass_time(polling);
        CHECK(floods.are_all_held_back());
        job.finish();
    });
}

TEST(a_backlog_is_no_deadlock_for_a_receiver_that_starts_at_its_end)
{
    for_each_seed(20, [](Random& random) {
        Floods floods{random, 3};
        floods.start(1, 0);
        floods.start(2, 0, flood_length);
        const bool is_directed = random.one_in(2);
        const auto receive = [&](std::uint64_t tag) {
            floods.job.messages.receive_tagged(floods.job.network.end(0, 1), tag, is_directed);
            return floods.wait_for_receives();
        };
        const unsigned reviews = receive(flood_length - 1);
        for (std::uint64_t tag = flood_length - 1; tag-- > 0;)
            CHECK_LE(receive(tag), 1);
        CHECK_GE(reviews, Backlog::patience);
        CHECK_LE(reviews, Backlog::patience + flood_length * largest_cost / 4_KiB);
        floods.job.finish();
    });
}

// As in a barrier that the sender enters after its flood, and the receiver before it receives.
TEST(a_backlog_is_no_deadlock_for_a_receiver_that_waits_through_a_third)
{
    for_each_seed(10, [](Random& random) {
        Floods floods{random, 3};
        Job& job = floods.job;
        floods.start(1, 0, 0,
                     [&] { CHECK(job.messages.send_tagged(job.network.end(2, 0), 8, 7)); });
        job.messages.receive_tagged(job.network.end(0, 2), 7, true);
        CHECK_GT(floods.wait_for_receives(), Backlog::slow_period);
        job.finish();
    });
}

TEST(a_backlog_is_no_deadlock_for_a_ring_of_nodes_that_all_send_first)
{
    for_each_seed(12, [](Random& random) {
        const std::size_t count = 1 + random.below(4);
        Floods floods{random, count};
        for (Rank from = 0; from < count; ++from)
            floods.start(from, (from + 1) % count);
        for (unsigned reviews = 0; !floods.have_all_finished(); ++reviews) {
            CHECK_LT(reviews, 20'000);
            floods.pass_time({.is_polling = true, .may_wait_otherwise = true});
        }
        floods.job.finish();
    });
}

TEST(idle_peers_give_back_their_credit_and_keep_a_fair_share)
{
    constexpr std::size_t peers = 40;
    constexpr std::size_t budget = 2_MiB;
    for_each_seed(4, [](Random& random) {
        Events events;
        Job job{random, {peers + 1, budget, 2, 4_KiB}, events};
        for (Rank from = 1; from <= peers; ++from) {
            job.messages.send_tagged(job.network.end(from, 0), 8, 0);
            job.network.settle();
        }
        std::size_t most = 0;
        for (Rank from = 1; from <= peers; ++from) {
            const std::size_t credit = job.network.end(from, 0).peer.sender.credit;
            CHECK_GE(credit, budget / 4 / peers);
            most = from <= peers / 4 ? std::max(most, credit) : most;
        }
        CHECK_LT(most, GrantedCredit::first_window / 2);
        job.finish();
    });
}

} // namespace
} // namespace weft::sim
