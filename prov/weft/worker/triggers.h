// A domain's operations that wait for a counter: triggered ones, and deferred work.
//
// A counter changes deep inside some endpoint's progress, where nothing can be started. So it only
// tells this, and whoever made that progress calls start_due() once it has left the lock.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "base/use.h"
#include "worker/data_path.h"

namespace weft {

// Safe for any thread. Only on_change() may be called under a progress lock.
class Triggers {
public:
    // One of libfabric's counters, which cannot be closed while an operation names it.
    struct Counter {
        UseCount* object = nullptr;
        std::shared_ptr<CounterValue> value{};
    };

    struct Condition {
        Counter counter;
        std::uint64_t threshold;
        bool is_deferred;   // work, for which errors count toward the threshold too
        const void* handle; // by which it is cancelled
    };

    struct Transfer {
        const void* endpoint = nullptr;
        DataPath* data_path = nullptr;
        std::unique_ptr<PendingOp> operation;
        std::unique_ptr<ContextWrapper> wrapper; // its context, if it has one
    };

    struct Change {
        Counter counter{};
        bool adds = false; // or else sets
        std::uint64_t value = 0;
    };

    void add(const Condition& condition, Transfer transfer, const Caller& caller);
    void add(const Condition& condition, const Change& change);

    void on_change(const CounterValue& counter_value);

    [[gnu::always_inline]] bool has_due() const { return has_changes_.load(); }
    void start_due(const Caller& caller)
    {
        if (has_due()) [[unlikely]]
            start_changed(caller);
    }
    // Starts what the counter value has reached, before that is set back.
    void settle(const CounterValue& counter_value);

    // These two return whether something was waiting under that handle. The first reports it, and
    // the second is for deferred work alone.
    bool cancel(const void* handle, const void* endpoint, DataPath& data_path);
    bool drop(const void* handle);
    // The deferred work of one counter, or with null of all.
    void drop_deferred(const UseCount* counter);
    void drop_started_by(const void* endpoint);

private:
    struct Place {
        CounterValue* counter_value; // null once the work is due, which puts it at the front
        std::uint64_t threshold;
        std::uint64_t sequence;

        // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the implied 0 for a pointer.
        auto operator<=>(const Place&) const = default;
    };

    using Index = std::multimap<const void*, Place>;

    struct Work {
        Work(const Condition& condition, Transfer transfer, const Change& change);

        std::optional<Use<UseCount>> counter; // until it is due
        bool is_deferred;
        Index::iterator indexed;
        Transfer transfer;
        Change change;
        std::optional<Use<UseCount>> changed;
    };

    using Queue = std::map<Place, Work>;

    template <class Edit>
    void edit(const Caller& caller, Edit change_queue);
    void insert(const Condition& condition, Transfer transfer, const Change& change);
    template <class Matches>
    void drop_if(Matches matches);
    Queue::iterator erase(Queue::iterator work);

    void start_changed(const Caller& caller);
    const CounterValue* take_changed();
    void make_due(const CounterValue* key);
    bool start_next(const Caller& caller);

    std::atomic<bool> has_changes_{false};
    std::mutex changed_mutex_;
    std::vector<const CounterValue*> changed_; // some may no longer exist

    // Held while work is started, which keeps it in order. Ranks above every progress lock.
    std::mutex mutex_;
    Queue queue_;
    Index by_handle_;
    std::uint64_t sequence_ = 0;
};

} // namespace weft
