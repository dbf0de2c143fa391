// Long messages, writes and reads, with one fault after each step of their transfer in turn.
#include <cstdio>
#include <map>

#include "sim/job.h"
#include "sim/seeds.h"

namespace weft::sim {
namespace {

// What the end that has just taken a step was in the middle of.
class Moments {
public:
    void note(const End& end)
    {
        const Peer& peer = end.peer;
        const auto is_in = [&](FrameType type) {
            return peer.inbound.phase == Inbound::Phase::body &&
                   load<FrameType>(peer.inbound.header.data()) == type;
        };
        was_met_["the head of a message"] |= is_in(FrameType::rts);
        was_met_["the head of a write"] |= is_in(FrameType::long_write);
        was_met_["the head of a reply"] |= is_in(FrameType::long_reply);
        was_met_["a chunk"] |= is_in(FrameType::chunk);
        was_met_["several reads on the path"] |= end.bulk_reads.under_way() > 1;
        was_met_["a wait for its turn"] |= peer.fetcher.has_unstarted();
        was_met_["a wait for the FIN"] |=
            peer.lender.has_taken_loans() && end.far->peer.fetcher.empty();
    }

    void check_all_were_met() const
    {
        for (const auto& [moment, was_met] : was_met_) {
            const test::Note note{"moment", moment};
            CHECK(was_met);
        }
    }

private:
    std::map<std::string_view, bool> was_met_;
};

// Steps that leave this alone have only moved more bytes of the same frame or range.
auto stage_of(const End& end)
{
    const Peer& peer = end.peer;
    return std::tuple{peer.inbound.phase,
                      peer.inbound.header[0],
                      peer.outbox.unsent() == 0,
                      peer.lender.has_due_ranges(),
                      peer.lender.has_taken_loans(),
                      end.node.engine.bulk_records_in_use(),
                      end.bulk_reads.under_way()};
}

void run_long_transfers(Job& job, Random& random)
{
    End& end = job.network.end(0, 1);
    job.messages.may_fence = job.accesses.may_fence = false;
    job.accesses.prefers_long = true;
    job.messages.send(end, 0); // which brings credit
    job.network.settle();
    for (unsigned call = 0; call < 5 && end.node.is_running(); ++call) {
        if (random.one_in(3) && end.far->node.is_running()) {
            job.messages.receive_tagged(*end.far, call, false);
            job.messages.send_tagged(end, 4_KiB + random.up_to(16_KiB), call);
        } else if (random.one_in(5)) {
            job.messages.send(end, random.size_up_to(20_KiB));
        } else {
            job.accesses.start(end);
        }
        job.check_completions();
        for (auto steps = random.below(12); steps > 0; --steps)
            job.network.step();
    }
    job.finish();
}

void after_every_step(const std::function<void(Job&, End&)>& strike)
{
    Moments moments;
    std::uint64_t runs = 0;
    const bool ran_all = for_each_seed(20, [&](Random& seeded) {
        bool has_struck = true;
        for (std::uint64_t step = 1; std::exchange(has_struck, false); ++step, ++runs) {
            const test::Note note{"step", step};
            Random random = seeded;
            Events events;
            Job job{random, {2, 1_MiB, 4, 10_KiB}, events};
            std::vector stages(job.network.ends().size(), stage_of(job.network.end(0, 1)));
            job.disturb = [&, left = step](End& end) mutable {
                if (std::exchange(stages[end.index], stage_of(end)) == stage_of(end) || --left != 0)
                    return;
                has_struck = true;
                moments.note(end);
                strike(job, end);
            };
            run_long_transfers(job, random);
        }
    });
    std::puts(concat(runs, " runs").c_str());
    if (ran_all)
        moments.check_all_were_met();
}

TEST(a_bulk_transfer_may_be_reset_after_every_step)
{
    after_every_step([](Job& job, End& end) {
        if (end.can_be_reset())
            job.network.reset(end);
    });
}

TEST(a_bulk_transfer_may_lose_its_lender_or_its_borrower_after_every_step)
{
    for (const Rank victim : {0, 1})
        after_every_step([&](Job& job, End&) { job.network.kill(victim); });
}

TEST(a_bulk_transfer_may_be_given_up_by_one_side_after_every_step)
{
    after_every_step([](Job& job, End& end) {
        job.network.sever(end);
        end.node.engine.on_dead(end.peer, FI_ETIMEDOUT, "it is given up");
        job.check_step(end);
    });
}

TEST(a_bulk_transfer_may_see_either_endpoint_close_after_every_step)
{
    for (const Rank closer : {0, 1})
        after_every_step([&](Job& job, End&) { job.close(closer); });
}

TEST(a_bulk_transfer_may_see_its_region_close_after_every_step)
{
    after_every_step([](Job& job, End&) { job.accesses.close_region(job.network.end(0, 1)); });
}

} // namespace
} // namespace weft::sim
