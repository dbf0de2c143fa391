// libfabric's counter object. Its values are a CounterValue, which is all that the engine sees.
#pragma once

#include "api/domain.h"
#include "worker/bindings.h"
#include "worker/idleness.h"

namespace weft {

class EventCounter : public Object<EventCounter, fid_cntr>, public PolledCounter {
public:
    static int open(fid_domain* domain, fi_cntr_attr* attributes, fid_cntr** counter,
                    void* context);

    // Null unless the handle is one of that domain's counters.
    static EventCounter* find(fid_cntr* handle, const Domain& domain)
    {
        return handle && is_one(&handle->fid) && &of(handle).domain() == &domain ? &of(handle)
                                                                                 : nullptr;
    }

    int control(int command, void* argument) const { return wait_.control(command, argument); }
    int try_wait();

    Domain& domain() const { return *domain_; }
    // Operations under way may keep it after the counter has closed.
    const std::shared_ptr<CounterValue>& value() const { return value_; }

    // For the triggers.
    Triggers::Counter as_trigger() { return {this, value_}; }

    // Reading it drives the poll sets that are attached, or all of the domain's once it counts
    // something that is not bound to it.
    void drive_whole_domain()
    {
        if (!drives_whole_domain_.exchange(true))
            wait_.waker()->wake(); // A sleeper has more to watch.
    }

private:
    EventCounter(Domain& domain, CounterValue::Unit unit, fi_wait_obj wait, void* context);

    std::uint64_t read();
    std::uint64_t read_errors();
    int add(std::uint64_t amount);
    int set(std::uint64_t count);
    int add_errors(std::uint64_t amount);
    int set_errors(std::uint64_t count);
    int wait(std::uint64_t threshold, int timeout);

    GuardedSet<PollSet>& driven()
    {
        return drives_whole_domain_ ? domain_->poll_sets() : poll_sets_;
    }
    void visit(PollSet& set, auto work);
    bool drive();
    WaitObject::Goal goal(std::function<bool()> is_reached);

    Use<Domain> domain_;
    std::shared_ptr<CounterValue> value_;
    std::atomic<bool> drives_whole_domain_{false};
    std::atomic<std::uint64_t> errors_seen_{0}; // by the application
    // As they were when it last read them, or waited for them.
    std::atomic<std::uint64_t> successes_told_{0};
    std::atomic<std::uint64_t> errors_told_{0};
    std::atomic<unsigned> sibling_turn_{0};
    std::atomic<bool> is_driving_{false};
    Idleness<> idleness_; // for the thread that is driving
};

} // namespace weft
