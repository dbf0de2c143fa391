#include "sim/faults.h"

namespace weft::sim {
namespace {

constexpr std::uint64_t longest_stall = 1000;

// The moments that a reset at random would seldom hit.
bool is_delicate(const End& end)
{
    return end.far->stage == End::Stage::awaiting_welcome ||
           (end.peer.closing.is_output_closed && end.peer.outbox.unsent() == 0);
}

} // namespace

Faults::Faults(Random& random, Job& job)
    : random_(random), job_(job), network_(job.network), odds_(4 + random.size_up_to(100)),
      faults_left_(random.pick({10, 100, 1000})),
      deaths_left_(random.one_in(3) ? 1 + random.below(network_.size() / 2) : 0),
      closes_left_(random.one_in(3) ? 1 + random.below(network_.size()) : 0)
{
    job.disturb = [this](End& end) { after_step(end); };
}

void Faults::after_step(End& end)
{
    if (faults_left_ == 0)
        return;
    if (end.can_be_reset() && is_delicate(end) && random_.one_in(6)) {
        --faults_left_;
        network_.reset(end);
    } else if (random_.one_in(odds_)) {
        --faults_left_;
        strike(end);
    }
}

// Most faults fall on the link that is at work.
void Faults::strike(End& end)
{
    const Rank either = random_.one_in(2) ? end.rank : end.far->rank;
    // A job should have got under way first, however often faults come.
    const bool may_be_final = random_.one_in(1 + 600 / odds_);
    if (may_be_final && deaths_left_ > 0 && random_.one_in(2)) {
        --deaths_left_;
        if (end.far == &end || random_.one_in(2))
            network_.kill(either);
        else
            network_.sever(end);
    } else if (may_be_final && closes_left_ > 0) {
        --closes_left_;
        job_.close(either);
    } else if (random_.one_in(20)) {
        partition();
    } else if (random_.one_in(5)) {
        network_.stall(random_.one_in(2) ? end : *end.far, random_.up_to(longest_stall));
    } else if (end.can_be_reset()) {
        network_.reset(end);
    }
}

// Some of the connections across it wait it out, and the others are given up and made again.
void Faults::partition()
{
    const std::uint64_t sides = random_.any();
    const std::uint64_t steps = random_.up_to(longest_stall);
    for (End& end : network_.ends()) {
        if (((sides >> end.rank ^ sides >> end.far->rank) & 1) == 0)
            continue;
        network_.stall(end, steps);
        if (end.can_be_reset() && random_.one_in(4))
            network_.reset(end);
    }
}

} // namespace weft::sim
