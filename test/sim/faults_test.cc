// Messages, RMA and atomics over simulated links that break, and between nodes that die.
#include <cstdio>

#include "sim/faults.h"
#include "sim/seeds.h"

namespace weft::sim {
namespace {

constexpr std::size_t most_nodes = 64;

Shape random_shape(Random& random)
{
    const std::size_t many = random.one_in(4) ? most_nodes : 5 + random.below(most_nodes - 4);
    return {
        .node_count = random.one_in(12) ? many : 2 + random.below(3),
        .unexpected_max = random.one_in(3) ? 256_MiB : random.size_up_to(1_MiB),
        .lossless_odds = random.pick<std::uint64_t>({0, 3, 8}),
        .largest = random.pick<std::size_t>({64, 1_KiB, 1_KiB, 6_KiB, 6_KiB, 40_KiB}),
        .backlog = {.bytes = random.one_in(2) ? 64_MiB : random.up_to(4_KiB),
                    .least_batch = random.pick<std::uint32_t>({1, 3, SendWindow::least_batch})}};
}

void report(const Events& events, bool expects_each)
{
    const std::pair<const char*, std::uint64_t> counts[] = {
        {"resumptions", events.resumptions},
        {"within a header", events.within_headers},
        {"within a body", events.within_bodies},
        {"on a lossless link", events.made_lossless},
        {"bytes replayed", events.bytes_replayed},
        {"goodbyes replayed", events.goodbyes_replayed},
        {"welcomes lost", events.welcomes_lost},
        {"peers failed", events.peers_failed},
        {"ranges read", events.ranges_read},
        {"ranges that failed", events.ranges_failed},
        {"loans released late", events.loans_released_late},
        {"ranges cut", events.ranges_cut}};
    for (const auto& [name, count] : counts) {
        std::puts(concat(name, ": ", count).c_str());
        CHECK(count > 0 || !expects_each);
    }
}

void run_with_faults(Random& random, Events& events)
{
    Job job{random, random_shape(random), events};
    const Faults faults{random, job};
    job.run(120 + 8 * job.network.size(), random.pick({10, 35, 60}));
    job.finish();
}

TEST(all_happens_once_and_in_order_whatever_goes_wrong)
{
    Events events;
    const bool ran_all =
        for_each_seed(600, [&](Random& random) { run_with_faults(random, events); });
    report(events, ran_all);
}

// With this seed, a stream ends in a few frames that pass the point at which an ACK is due.
TEST(an_ack_that_waits_for_more_frames_leaves_at_a_pause)
{
    Events events;
    Random random{90'278'870};
    run_with_faults(random, events);
}

TEST(all_happens_once_and_in_order_on_several_subflows_whatever_goes_wrong)
{
    Events events;
    const bool ran_all = for_each_seed(150, [&](Random& random) {
        Shape shape = random_shape(random);
        shape.node_count = 2 + random.below(2);
        shape.is_striped = true;
        shape.path_window = random.pick<std::size_t>({0, 8_MiB});
        Job job{random, shape, events};
        std::optional<Faults> faults;
        if (!random.one_in(4))
            faults.emplace(random, job);
        job.run(140, random.pick({10, 35, 60}));
        job.finish();
    });
    std::puts(
        concat(events.bytes_striped, " bytes striped, ", events.receipts, " receipts").c_str());
    CHECK((events.bytes_striped > 0 && events.receipts > 0 && events.bytes_replayed > 0) ||
          !ran_all);
}

// The direct path is used only when the stream is at rest, which in a busy job is seldom.
TEST(direct_accesses_run_at_most_once_and_in_order_whatever_goes_wrong)
{
    Events events;
    std::size_t not_repeated = 0;
    const bool ran_all = for_each_seed(400, [&](Random& random) {
        Job job{random, {2, 256_MiB, 0, 64}, events};
        job.messages.may_fence = job.accesses.may_fence = false;
        const Faults faults{random, job};
        for (unsigned burst = 0; burst < 30; ++burst) {
            End& end = job.network.end(0, 1);
            for (auto calls = 1 + random.below(5); calls > 0 && end.node.is_running(); --calls)
                job.accesses.start(end);
            job.check_completions();
            job.run(random.below(2), 50);
            // Other faults seldom come within the few steps that these take.
            for (auto steps = random.below(12); steps > 0; --steps)
                job.network.step();
            if (end.shortcut.under_way() > 1 && end.can_be_reset())
                job.network.reset(end);
            job.network.settle();
        }
        job.finish();
        not_repeated += job.accesses.not_repeated();
    });
    std::puts(
        concat(events.direct_accesses, " direct, ", events.direct_accesses_recalled, " recalled")
            .c_str());
    CHECK((events.direct_accesses_recalled > 0 && not_repeated > 0) || !ran_all);
}

// Runs one small job again and again, with the fault one byte later each time.
void at_every_byte(const std::function<void(Network&, End&)>& strike)
{
    for_each_seed(6, [&](Random& seeded) {
        bool has_struck = true;
        for (std::uint64_t byte = 1; has_struck; ++byte) {
            const test::Note note{"byte", byte};
            Random random = seeded;
            Events events;
            Job job{random, {2, 256_KiB, 0, 300}, events};
            has_struck = false;
            job.network.light_fuse(byte, [&](End& end) {
                has_struck = true;
                strike(job.network, end);
            });
            job.run(30, 40);
            job.close(0);
            job.finish();
        }
    });
}

TEST(a_reset_may_come_at_every_byte)
{
    at_every_byte([](Network& network, End& end) { network.reset(end); });
}

TEST(a_death_may_come_at_every_byte)
{
    at_every_byte([](Network& network, End& end) { network.kill(end.far->rank); });
}

// A lone message leaves from its buffer, and may complete before its receiver has read a byte.
TEST(what_is_kept_for_replay_outlives_the_buffer_of_a_send)
{
    std::size_t completed_early = 0;
    const bool ran_all = for_each_seed(40, [&](Random& random) {
        Events events;
        Job job{random, {2, 256_MiB, 0, 8_KiB}, events};
        End& end = job.network.end(0, 1);
        job.messages.send_tagged(end, 0, 0);
        job.network.settle();

        job.network.stall(*end.far, 100'000);
        job.messages.receive_tagged(*end.far, 1, true);
        job.messages.send_tagged(end, 5_KiB, 1);
        for (unsigned steps = 0; steps < 400; ++steps)
            job.network.step();
        completed_early += !end.peer.has_incomplete() && end.link.late_copy_max > 0 ? 1 : 0;
        job.network.stall(*end.far, 0);
        job.network.reset(end);
        job.finish();
    });
    CHECK(completed_early > 0 || !ran_all);
}

TEST(what_is_kept_for_replay_is_bounded)
{
    // Beyond the limit: the operation that reaches it, and a few ACKs.
    static constexpr std::size_t most_blocks = Peer::most_blocks + 2 * iov_limit + 8;
    for_each_seed(4, [](Random& random) {
        Events events;
        Job job{random, {2, 256_MiB, 0, 1_KiB}, events};
        job.messages.may_fence = job.accesses.may_fence = false;
        End& end = job.network.end(0, 1);
        job.messages.send(end, 0);
        job.network.settle();

        // Either all is sent and nothing acknowledged, or there is no connection to send on.
        job.network.stall(end, 100'000);
        if (random.one_in(2))
            job.network.reset(end);
        for (unsigned calls = 0; job.messages.send(end, credit_free_max); ++calls) {
            CHECK_LT(calls, 10'000);
            CHECK_LE(end.peer.outbox.blocks(), most_blocks);
            job.network.step();
        }
        job.network.stall(end, 0);
        job.network.reset(end);
        job.finish();
    });
}

TEST(what_is_kept_for_replay_grows_with_the_path_and_no_further)
{
    static constexpr std::size_t window = 2_MiB;
    static constexpr std::size_t blocks = window / sizeof(Outbox::Block);
    for_each_seed(1, [](Random& random) {
        Events events;
        Job job{random,
                {2,
                 256_MiB,
                 0,
                 40_KiB,
                 {.bytes = 64_MiB, .least_batch = SendWindow::largest_batch},
                 false,
                 window},
                events};
        job.messages.may_fence = job.accesses.may_fence = false;
        End& end = job.network.end(0, 1);
        job.messages.send(end, 0);
        job.network.settle();

        // The link takes everything, and no ACK comes.
        std::array<std::byte, credit_free_max> bytes{};
        const iovec payload{bytes.data(), bytes.size()};
        while (job.network.submit(
                   end, SendRequest{{{&payload, 1}, payload.iov_len}, 0, 0, FI_INJECT, nullptr}) ==
               0) {
            CHECK_LE(end.peer.outbox.blocks(), blocks + 2);
            end.node.engine.on_sent(end.peer, end.peer.outbox.unsent());
        }
        CHECK_GE(end.peer.outbox.blocks(), blocks);
    });
}

} // namespace
} // namespace weft::sim
