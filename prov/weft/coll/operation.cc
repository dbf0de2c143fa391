#include "coll/operation.h"

#include "base/error.h"
#include "coll/group.h"

#include <algorithm>

namespace weft::coll {

namespace {

using Algorithm = Task (*)(Lane&);

// By the kind.
constexpr auto algorithms = std::to_array<Algorithm>(
    {nullptr, broadcast, alltoall, allreduce, allgather, reduce_scatter, reduce, scatter, gather});

} // namespace

void Operation::fail(int error, std::string_view cause) const noexcept
{
    group_.doom(sequence_, error, cause);
}

void Operation::report_failure()
{
    const bool is_disagreement = !disagreement_.empty();
    group_.post().engine().outgoing_reporter().fail(
        {.entry = entry(),
         .code = is_disagreement ? FI_EINVAL : group_.error(),
         .text = is_disagreement ? disagreement_ : std::string{group_.cause()}},
        0);
    disagreement_.clear();
}

[[gnu::always_inline]] inline void Operation::finish()
{
    if (!disagreement_.empty() || group_.is_doomed(sequence_)) [[unlikely]]
        report_failure();
    else
        group_.post().engine().outgoing_reporter().succeed(entry(), call_.flags, 0);

    call_.source_generic.reset();
    call_.result_generic.reset();
    group_.retire(*this);
}

void Operation::on_agreement_end()
{
    bool has_data_to_move = false;
    try {
        has_data_to_move = !group_.is_doomed(sequence_) && !agreement_.conclude();
    } catch (const Error& error) { // Every member has come to the same end, so the group goes on.
        disagreement_ = error.what();
    }
    try {
        if (has_data_to_move)
            return start_lanes();
    } catch (const std::exception& error) {
        fail(code_of(error), error.what());
    }
    finish();
}

void Operation::proceed(Lane& lane)
{
    try {
        if (lane.is_running() && !group_.is_doomed(sequence_) && !lane.resume())
            return;
    } catch (const std::exception& error) {
        fail(code_of(error), error.what());
        if (!lane.is_at_rest())
            return lane.await_round();
    }

    lane.stop();
    if (std::none_of(lanes_.begin(), lanes_.end(), std::mem_fn(&Lane::is_running)))
        finish();
}

void Operation::start_lanes()
{
    // All or none, since making a task can throw.
    std::array<Task, most_lanes> tasks;
    const unsigned count = call_.size > 0 ? lanes_for_slices(call_, group_.roster()) : 1;
    for (unsigned number = 0; number < count; ++number)
        tasks[number] = algorithms[static_cast<std::size_t>(call_.kind)](lanes_[number]);
    for (unsigned number = 0; number < count; ++number)
        lanes_[number].start(std::move(tasks[number]));
}

void Operation::add_awaited(std::vector<Peer*>& peers) const
{
    agreement_.add_awaited(peers);
    for (const Lane& lane : lanes_)
        lane.add_awaited(peers);
}

} // namespace weft::coll
