#pragma once

#include "coll/agreement.h"
#include "coll/algorithms.h"

namespace weft::coll {

// One collective in flight: first the agreement, and then any schedules that move its data. It ends
// once no message points into the application's buffers. Its group reuses it, with its memory.
class Request final : public RequestBase {
public:
    using RequestBase::RequestBase;

    // If this throws, nothing has been sent. The request does not end before this returns.
    void start() { agreement_.start(); }

private:
    void on_agreement_end() override
    {
        if (group.is_revoked(sequence)) [[unlikely]]
            return on_schedule_end();
        // Every member finds a disagreement, so the group can go on.
        const bool is_agreed = agreement_.is_agreed();
        if (is_agreed && !agreement_.carries_data())
            return start_schedules();
        if (is_agreed)
            agreement_.unpack();
        finish(is_agreed);
    }

    void on_schedule_end() override
    {
        if (std::ranges::none_of(schedules_, &Schedule::is_running))
            finish(true);
    }

    void add_awaited(std::vector<Peer*>& peers) const override
    {
        agreement_.add_awaited(peers);
        for (const Schedule& schedule : schedules_)
            schedule.add_awaited(peers);
    }

    [[gnu::noinline]] void start_schedules()
    try {
        // In the order of fi_collective_op.
        static constexpr auto algorithms =
            std::to_array<Task (*)(Schedule&)>({nullptr, broadcast, alltoall, allreduce, allgather,
                                                reduce_scatter, reduce, scatter, gather});

        // All start or none does, since making a task can throw.
        std::array<Task, pipeline_depth> tasks;
        const std::size_t count = args.size > 0 ? segments_in_flight(args, group.topology()) : 1;
        for (std::size_t channel = 0; channel < count; ++channel)
            tasks[channel] = algorithms[args.coll](schedules_[channel]);
        for (std::size_t channel = 0; channel < count; ++channel)
            schedules_[channel].start(std::move(tasks[channel]));
    } catch (const std::exception& error) {
        group.revoke(sequence, error);
        on_schedule_end();
    }

    [[gnu::always_inline]] void finish(bool is_agreed)
    {
        const Reporter& reporter = group.messenger().engine().outgoing_reporter();
        if (!is_agreed || group.is_revoked(sequence)) [[unlikely]]
            report_failure(reporter, is_agreed);
        else if (!args.result_generic || try_flush_result(reporter))
            reporter.succeed(entry(), args.flags, 0);
        args.source_generic.reset();
        args.result_generic.reset();
        group.retire(*this);
    }

    fi_cq_tagged_entry entry() const { return {args.context, FI_COLLECTIVE, 0, nullptr, 0, 0}; }

    // Reports a failure, which the other members need not hear of.
    [[gnu::noinline]] bool try_flush_result(const Reporter& reporter) const
    {
        const std::optional<Error> error = args.result_generic->flush();
        if (error)
            reporter.fail({.entry = entry(), .code = error->code(), .text = error->what()}, 0);
        return !error;
    }

    [[gnu::cold, gnu::noinline]] void report_failure(const Reporter& reporter, bool is_agreed)
    {
        Failure failure = is_agreed ? group.revocation() : agreement_.disagreement();
        failure.entry = entry();
        reporter.fail(std::move(failure), 0);
    }

    Agreement agreement_{*this};
    std::array<Schedule, pipeline_depth> schedules_{
        {{*this, 0}, {*this, 1}, {*this, 2}, {*this, 3}}};
};

} // namespace weft::coll
