#include "api/event_counter.h"

#include "api/station.h"

namespace weft {
namespace {

// FI_CNTR_EVENTS_BYTES, which came after libfabric 1.17.
constexpr unsigned events_bytes = 1;

} // namespace

EventCounter::EventCounter(Domain& domain, Tally::Unit unit, fi_wait_obj wait_kind, void* context)
    : Object(FI_CLASS_CNTR, context), domain_(domain), wait_(wait_kind),
      tally_(std::make_shared<Tally>(
          unit, [&triggers = domain.triggers()](const Tally& tally) { triggers.stir(tally); },
          [waker = wait_.waker()] { waker->wake(); }))
{
    static constinit fi_ops_cntr counter_ops{.size = sizeof(fi_ops_cntr),
                                             .read = fast_entry<read>,
                                             .readerr = fast_entry<read_errors>,
                                             .add = fast_entry<add>,
                                             .set = fast_entry<set>,
                                             .wait = entry<wait>,
                                             .adderr = fast_entry<add_errors>,
                                             .seterr = fast_entry<set_errors>};
    ops = &counter_ops;
}

int EventCounter::open(fid_domain* domain, fi_cntr_attr* attributes, fid_cntr** counter,
                       void* context)
{
    const fi_cntr_attr defaults{};
    const fi_cntr_attr& wanted = attributes ? *attributes : defaults;
    const auto events = load<unsigned>(&wanted.events);
    if (!counter || events > events_bytes)
        return -FI_EINVAL;
    if (wanted.flags != 0)
        return -FI_EBADFLAGS;
    const auto unit = events == events_bytes ? Tally::Unit::bytes : Tally::Unit::operations;
    *counter = new EventCounter{Domain::of(domain), unit, wanted.wait_obj, context};
    return 0;
}

EventCounter* EventCounter::find(fid_cntr* handle, const Domain& domain)
{
    return handle && is_one(&handle->fid) && &of(handle).domain() == &domain ? &of(handle)
                                                                             : nullptr;
}

// After each of these two, a sleeper has more endpoints to watch.
void EventCounter::add_station(Station& station)
{
    stations_.add(station);
    wait_.waker()->wake();
}

void EventCounter::remove_station(Station& station)
{
    stations_.remove(station);
    const ProgressLock::Guest guest{station.lock()};
    station.transport().forget(wait_.waker());
}

void EventCounter::drive_whole_domain()
{
    if (!drives_whole_domain_.exchange(true))
        wait_.waker()->wake();
}

void EventCounter::visit(Station& station, auto work)
{
    const bool is_own = domain_->has_one_lock() || station.lock().callers() == Callers::concurrent;
    const Caller caller{is_own ? &station.lock() : nullptr};
    caller.enter(station.lock(), [&] { work(station.transport()); });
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
        for (Station* station : driven().try_hold()) {
            visit(*station, [&](Transport& transport) {
                has_moved |= transport.poll(true);
                local_peers = std::max(local_peers, transport.local_peers());
            });
        }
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

std::uint64_t EventCounter::read(fid_cntr* counter)
{
    EventCounter& self = of(counter);
    self.drive();
    const std::uint64_t successes = self.tally_->successes();
    self.successes_told_.store(successes, std::memory_order_relaxed);
    return successes;
}

std::uint64_t EventCounter::read_errors(fid_cntr* counter)
{
    EventCounter& self = of(counter);
    self.drive();
    const std::uint64_t errors = self.tally_->errors();
    self.errors_seen_.store(errors, std::memory_order_relaxed);
    self.errors_told_.store(errors, std::memory_order_relaxed);
    return errors;
}

int EventCounter::add(fid_cntr* counter, std::uint64_t amount)
{
    of(counter).tally_->add(amount);
    of(counter).domain_->triggers().start_due({});
    return 0;
}

int EventCounter::add_errors(fid_cntr* counter, std::uint64_t amount)
{
    EventCounter& self = of(counter);
    self.errors_seen_ += amount;
    self.tally_->add_errors(amount);
    self.domain_->triggers().start_due({});
    return 0;
}

int EventCounter::set(fid_cntr* counter, std::uint64_t value)
{
    EventCounter& self = of(counter);
    self.domain_->triggers().settle(*self.tally_);
    self.tally_->set(value);
    self.domain_->triggers().start_due({});
    return 0;
}

int EventCounter::set_errors(fid_cntr* counter, std::uint64_t value)
{
    EventCounter& self = of(counter);
    self.domain_->triggers().settle(*self.tally_);
    self.errors_seen_ = value;
    self.tally_->set_errors(value);
    self.domain_->triggers().start_due({});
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
        for (Station* station : driven().hold()) {
            visit(*station, [&](Transport& transport) {
                has_moved |= transport.prepare_to_sleep(wait_.waker());
            });
        }
        tally_->watch_for_change();
        return has_moved;
    };
    return {poll, prepare_to_sleep};
}

// An error that came just before the call ends it too: the threshold may never be reached now.
int EventCounter::wait(fid_cntr* counter, std::uint64_t threshold, int timeout)
{
    EventCounter& self = of(counter);
    const Tally& tally = *self.tally_;
    const std::uint64_t errors_seen = self.errors_seen_;
    std::uint64_t successes = tally.successes();
    const auto is_over = [&] {
        successes = tally.successes();
        return successes >= threshold || tally.errors() != errors_seen;
    };
    if (successes < threshold) {
        // Unlike a queue's, this wait has no way to end in fi_cntr(3) but its timeout.
        InterruptibleWait wait{timeout};
        while (!self.wait_.wait(self.goal(std::ref(is_over)), wait)) {
            if (!wait.resume())
                return -FI_ETIMEDOUT;
        }
    }
    self.successes_told_.store(successes, std::memory_order_relaxed);
    if (successes >= threshold)
        return 0;
    self.errors_told_ = self.errors_seen_ = tally.errors();
    return -FI_EAVAIL;
}

int EventCounter::try_wait()
{
    return wait_.try_wait(goal([this] {
        return tally_->successes() != successes_told_ || tally_->errors() != errors_told_;
    }));
}

} // namespace weft
