#include "api/cq/event_counter.h"

namespace weft {

EventCounter::EventCounter(Domain& domain, CounterValue::Unit unit, fi_wait_obj wait_kind,
                           void* context)
    : Object(FI_CLASS_CNTR, context), PolledCounter(wait_kind), domain_(domain),
      value_(std::make_shared<CounterValue>(
          unit,
          [&triggers = domain.triggers()](const CounterValue& value) { triggers.on_change(value); },
          [waker = wait_.waker()] { waker->wake(); }))
{
    static constinit fi_ops_cntr counter_ops{.size = sizeof(fi_ops_cntr),
                                             .read = fast_method<&EventCounter::read>,
                                             .readerr = fast_method<&EventCounter::read_errors>,
                                             .add = fast_method<&EventCounter::add>,
                                             .set = fast_method<&EventCounter::set>,
                                             .wait = method<&EventCounter::wait>,
                                             .adderr = fast_method<&EventCounter::add_errors>,
                                             .seterr = fast_method<&EventCounter::set_errors>};
    ops = &counter_ops;
}

int EventCounter::open(fid_domain* domain, fi_cntr_attr* attributes, fid_cntr** counter,
                       void* context)
{
    const fi_cntr_attr defaults{};
    const fi_cntr_attr& wanted = attributes ? *attributes : defaults;
    const auto events = load<unsigned>(&wanted.events);
    if (!counter || events > compat::cntr_events_bytes)
        return -FI_EINVAL;
    if (wanted.flags != 0)
        return -FI_EBADFLAGS;
    const auto unit = events == compat::cntr_events_bytes ? CounterValue::Unit::bytes
                                                          : CounterValue::Unit::operations;
    *counter = new EventCounter{Domain::of(domain), unit, wanted.wait_obj, context};
    return 0;
}

void EventCounter::visit(PollSet& set, auto work)
{
    ProgressLock& lock = *set.lock();
    const bool is_own = domain_->has_one_lock() || lock.callers() == Callers::concurrent;
    const Caller caller{is_own ? &lock : nullptr};
    caller.enter(lock, work);
    domain_->triggers().start_due(caller);
}

// Returns whether anything moved. It throws nothing, since a read has no way to fail.
bool EventCounter::drive()
{
    if (is_driving_.exchange(true, std::memory_order_acquire))
        return false;
    bool has_moved = false;
    std::size_t local_peers = 0;
    try {
        for (PollSet* set : driven().try_hold()) {
            visit(*set, [&] {
                has_moved |= set->poll(true);
                local_peers = std::max(local_peers, set->local_peers());
            });
        }
        if (!has_moved && domain_->has_siblings())
            domain_->poll_a_sibling(sibling_turn_);
        domain_->triggers().start_due({}); // The last endpoint may have left some as it closed.
    } catch (...) {
        code_of_exception();
    }
    if (has_moved)
        idleness_.end();
    const bool should_yield = !has_moved && idleness_.should_yield([&] { return local_peers; });
    is_driving_.store(false, std::memory_order_release);
    if (should_yield)
        idleness_.yield();
    return has_moved;
}

std::uint64_t EventCounter::read()
{
    drive();
    const std::uint64_t successes = value_->successes();
    successes_told_.store(successes, std::memory_order_relaxed);
    return successes;
}

std::uint64_t EventCounter::read_errors()
{
    drive();
    const std::uint64_t errors = value_->errors();
    errors_seen_.store(errors, std::memory_order_relaxed);
    errors_told_.store(errors, std::memory_order_relaxed);
    return errors;
}

int EventCounter::add(std::uint64_t amount)
{
    value_->add(amount);
    domain_->triggers().start_due({});
    return 0;
}

int EventCounter::add_errors(std::uint64_t amount)
{
    errors_seen_ += amount;
    value_->add_errors(amount);
    domain_->triggers().start_due({});
    return 0;
}

int EventCounter::set(std::uint64_t count)
{
    domain_->triggers().settle(*value_);
    value_->set(count);
    domain_->triggers().start_due({});
    return 0;
}

int EventCounter::set_errors(std::uint64_t count)
{
    domain_->triggers().settle(*value_);
    errors_seen_ = count;
    value_->set_errors(count);
    domain_->triggers().start_due({});
    return 0;
}

WaitObject::Goal EventCounter::goal(std::function<bool()> is_reached)
{
    using Progress = WaitObject::Progress;
    const auto poll = [this, is_reached = std::move(is_reached)] {
        const bool has_moved = drive();
        if (is_reached())
            return Progress::enough;
        return has_moved ? Progress::some : Progress::none;
    };
    const auto prepare_to_sleep = [this] {
        bool has_moved = false;
        for (PollSet* set : driven().hold())
            visit(*set, [&] { has_moved |= set->prepare_to_sleep(wait_.waker()); });
        value_->watch_for_change();
        if (!has_moved && domain_->has_siblings())
            domain_->hand_siblings_over(sibling_turn_);
        return has_moved;
    };
    return {poll, prepare_to_sleep};
}

// An error that came just before the call ends it too: the threshold may never be reached now.
int EventCounter::wait(std::uint64_t threshold, int timeout)
{
    const std::uint64_t errors_seen = errors_seen_;
    std::uint64_t successes = value_->successes();
    const auto is_over = [&] {
        successes = value_->successes();
        return successes >= threshold || value_->errors() != errors_seen;
    };
    if (successes < threshold) {
        // Unlike a queue's, this wait has no way to end in fi_cntr(3) but its timeout.
        InterruptibleWait wait{timeout};
        while (!wait_.wait(goal(std::ref(is_over)), wait)) {
            if (!wait.resume())
                return -FI_ETIMEDOUT;
        }
    }
    successes_told_.store(successes, std::memory_order_relaxed);
    if (successes >= threshold)
        return 0;
    errors_told_ = errors_seen_ = value_->errors();
    return -FI_EAVAIL;
}

int EventCounter::try_wait()
{
    return wait_.try_wait(goal([this] {
        return value_->successes() != successes_told_ || value_->errors() != errors_told_;
    }));
}

} // namespace weft
