#include "worker/triggers.h"

#include "base/log.h"

namespace weft {

Triggers::Work::Work(const Condition& condition, Transfer transfer, const Change& change)
    : counter(std::in_place, *condition.counter.object), is_deferred(condition.is_deferred),
      transfer(std::move(transfer)), change(change)
{
    if (change.counter.object)
        changed.emplace(*change.counter.object);
}

// ---- The queue

// A thread that finds the mutex taken leaves what is due to its holder.
template <class Edit>
void Triggers::edit(const Caller& caller, Edit change_queue)
{
    {
        const std::lock_guard lock{mutex_};
        change_queue();
    }
    start_due(caller);
}

void Triggers::insert(const Condition& condition, Transfer transfer, const Change& change)
{
    CounterValue& counter_value = *condition.counter.value;
    on_change(counter_value); // It may have been reached already.
    const Place place{&counter_value, condition.threshold, sequence_++};
    const auto indexed = by_handle_.emplace(condition.handle, place);
    try {
        Work& work =
            queue_.try_emplace(place, condition, std::move(transfer), change).first->second;
        work.indexed = indexed;
    } catch (...) {
        by_handle_.erase(indexed);
        throw;
    }
}

Triggers::Queue::iterator Triggers::erase(Queue::iterator work)
{
    by_handle_.erase(work->second.indexed);
    return queue_.erase(work);
}

void Triggers::add(const Condition& condition, Transfer transfer, const Caller& caller)
{
    edit(caller, [&] { insert(condition, std::move(transfer), {}); });
}

void Triggers::add(const Condition& condition, const Change& change)
{
    edit({}, [&] { insert(condition, {}, change); });
}

bool Triggers::cancel(const void* handle, const void* endpoint, DataPath& data_path)
{
    bool was_waiting = false;
    const Caller caller{&data_path.lock()};
    edit(caller, [&] {
        const auto [first, last] = by_handle_.equal_range(handle);
        const auto found = std::find_if(first, last, [&](const auto& entry) {
            return queue_.at(entry.second).transfer.endpoint == endpoint;
        });
        was_waiting = found != last;
        if (!was_waiting)
            return;
        const auto work = queue_.find(found->second);
        Transfer& transfer = work->second.transfer;
        caller.enter(data_path.lock(), [&] { data_path.engine().cancel(*transfer.operation); });
        std::ignore = transfer.wrapper.release(); // It has been reported.
        erase(work);
    });
    return was_waiting;
}

bool Triggers::drop(const void* handle)
{
    bool was_waiting = false;
    edit({}, [&] {
        const auto found = by_handle_.find(handle);
        was_waiting = found != by_handle_.end() && queue_.at(found->second).is_deferred;
        if (was_waiting)
            erase(queue_.find(found->second));
    });
    return was_waiting;
}

template <class Matches>
void Triggers::drop_if(Matches matches)
{
    edit({}, [&] {
        for (auto work = queue_.begin(); work != queue_.end();)
            work = matches(work->second) ? erase(work) : std::next(work);
    });
}

void Triggers::drop_deferred(const UseCount* counter)
{
    drop_if([&](const Work& work) {
        return work.is_deferred && (!counter || (work.counter && &**work.counter == counter));
    });
}

void Triggers::drop_started_by(const void* endpoint)
{
    drop_if([&](const Work& work) { return work.transfer.endpoint == endpoint; });
}

// ---- Starting

void Triggers::on_change(const CounterValue& counter_value)
{
    const std::lock_guard lock{changed_mutex_};
    changed_.push_back(&counter_value);
    has_changes_ = true;
}

const CounterValue* Triggers::take_changed()
{
    const std::lock_guard lock{changed_mutex_};
    const CounterValue* counter_value = nullptr;
    if (!changed_.empty()) {
        counter_value = changed_.back();
        changed_.pop_back();
    }
    has_changes_ = !changed_.empty();
    return counter_value;
}

// Its caller has a result of its own to return, so what cannot start now is left for the next.
void Triggers::start_changed(const Caller& caller)
{
    try {
        while (has_due()) {
            const std::unique_lock lock{mutex_, std::try_to_lock};
            if (!lock)
                return;
            // Every change is looked at before the next work starts, which may undo it.
            do {
                while (const CounterValue* counter_value = take_changed())
                    make_due(counter_value);
            } while (start_next(caller));
        }
    } catch (const std::exception& error) {
        has_changes_ = true;
        log::warn(error.what());
    } catch (const ProgressLock::GaveUp&) {
        has_changes_ = true;
        throw;
    }
}

void Triggers::settle(const CounterValue& counter_value)
{
    edit({}, [&] { make_due(&counter_value); });
}

void Triggers::make_due(const CounterValue* key)
{
    const auto is_waiting = [&](Queue::iterator work) {
        return work != queue_.end() && work->first.counter_value == key;
    };
    auto next = queue_.lower_bound({const_cast<CounterValue*>(key), 0, 0});
    if (!is_waiting(next))
        return;
    CounterValue& counter_value = *next->first.counter_value;
    // Before the values are read, so that no change falls between the two. If this threshold has
    // been reached, the next change comes back here and learns the next.
    counter_value.watch_for(next->first.threshold);
    const std::uint64_t successes = counter_value.successes();
    const std::uint64_t total = counter_value.total();

    while (is_waiting(next) && next->first.threshold <= total) {
        const auto work = next++;
        if (!work->second.is_deferred && work->first.threshold > successes)
            continue;
        auto due = queue_.extract(work);
        due.key() = due.mapped().indexed->second = {nullptr, 0, sequence_++};
        due.mapped().counter.reset();
        queue_.insert(std::move(due));
        has_changes_ = true;
    }
}

// A thread that sees what work has done may close its counters at once, so they are let go first.
bool Triggers::start_next(const Caller& caller)
{
    const auto work = queue_.begin();
    if (work == queue_.end() || work->first.counter_value)
        return false;
    if (Transfer& transfer = work->second.transfer; transfer.endpoint) {
        caller.enter(transfer.data_path->lock(), [&] {
            transfer.data_path->start(transfer.operation);
            std::ignore = transfer.wrapper.release(); // Its report will destroy it.
        });
        erase(work);
    } else {
        const Change change = work->second.change;
        erase(work);
        CounterValue& counter = *change.counter.value;
        change.adds ? counter.add(change.value) : counter.set(change.value);
    }
    return true;
}

} // namespace weft
