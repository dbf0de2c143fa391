#include "contexts.h"

#include "cpus.h"
#include "mailbox.h"
#include "stopwatch.h"

#include <atomic>
#include <future>
#include <thread>

namespace weft::bench {
namespace {

void stream_to_self(Endpoint& context, const Turn& turn, Stopwatch& stopwatch)
{
    constexpr Tag tag = 1;
    context.arena().reset();
    Outbox outbox(context, turn, Role::leader, tag);
    Inbox inbox(context, turn, Role::leader, tag);
    for (std::uint64_t lap = 0, laps = turn.laps_with_warm_up(); lap < laps; ++lap) {
        stopwatch.mark(lap);
        for (std::size_t slot = 0; slot < turn.window; ++slot)
            inbox.post(slot);
        for (std::size_t slot = 0; slot < turn.window; ++slot)
            outbox.send(slot);
        for (std::size_t slot = 0; slot < turn.window; ++slot)
            inbox.await(slot);
    }
    outbox.finish();
    inbox.finish();
}

} // namespace

Contexts::Contexts(Info info, const Setup& setup)
{
    const auto domain = std::make_shared<Domain>(std::move(info), Capability::contexts);
    for (int index = 0; index < int{max_threads}; ++index)
        contexts_.emplace_back(domain, setup, index);
    check(fi_enable(domain->scalable.get()), "enable the scalable endpoint");
    for (Endpoint& context : contexts_)
        context.connect(context.identity());
}

Timing Contexts::run_turn(const Turn& turn, unsigned second_cpu)
{
    std::vector<Stopwatch> stopwatches(turn.threads, Stopwatch(turn));
    std::atomic<bool> has_moved = false;
    std::future<void> second;
    if (turn.threads > 1) {
        second = std::async(std::launch::async, [&] {
            pin_to(second_cpu);
            has_moved = true;
            stream_to_self(contexts_[1], turn, stopwatches[1]);
        });
        // It starts on this CPU.
        while (!has_moved && second.wait_for(Duration::zero()) != std::future_status::ready)
            std::this_thread::yield();
    }
    stream_to_self(contexts_[0], turn, stopwatches[0]);
    if (second.valid())
        second.get();

    // From the first start to the last end. Medians would not show threads that take turns.
    const Stopwatch& first = stopwatches.front();
    const Stopwatch& last = stopwatches.back();
    const Duration time = std::max(first.end(), last.end()) - std::min(first.start(), last.start());
    const double mean_ns = static_cast<double>(std::max(time, Duration(1)).count()) /
                           static_cast<double>(turn.laps * turn.messages_per_lap());
    return {mean_ns, std::max({mean_ns, first.timing().p99_ns, last.timing().p99_ns})};
}

} // namespace weft::bench
