// Drives one endpoint for any number of threads.
//
// One thread at a time polls, and resumes the coroutines whose operations have ended. That is a
// thread which waits for a result, so that a blocking call hands nothing over. While none waits, a
// thread of the progress engine's own steps in.
#pragma once

#include "endpoint.h"
#include "task.h"

#include <sys/types.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <thread>
#include <vector>

namespace weft::runtime {

class ProgressEngine;

// One call to the fabric. It must live until it is signalled.
class FabricOp : public Event {
public:
    fi_cq_tagged_entry entry{};
    fi_addr_t sender = FI_ADDR_NOTAVAIL; // of a message that has been received
    int error = 0;                       // a positive FI_E* value
    bool was_refused = false;            // by the call itself
    std::size_t overflow = 0;
    fi_weft_error details{}; // but for its reason
    std::string reason;

private:
    friend class ProgressEngine;
    std::size_t place_ = 0; // among those in flight
};

// It is signalled at its time, by hand, or when the progress engine closes.
class Timer : public Event {
public:
    Timer(ProgressEngine& progress, Instant time);
    ~Timer();

    void expire_by(Instant time);

private:
    friend class ProgressEngine;
    ProgressEngine& progress_;
    Instant time_ = never;
};

// But for is_inherited(), lock() and the destructor, every call needs the lock.
class ProgressEngine {
public:
    using Lock = std::unique_lock<std::mutex>;
    // Calls in one queue keep their order. A send's queue is its peer's address.
    using Queue = fi_addr_t;
    static constexpr Queue receives = FI_ADDR_UNSPEC;
    static constexpr Queue collectives = FI_ADDR_UNSPEC - 1;

    explicit ProgressEngine(const HostAndPort* listen_at = nullptr);
    ~ProgressEngine();

    // Whether this is the child of a fork. The threads are gone then, and one may hold the lock.
    bool is_inherited() const;
    Lock lock(); // Throws if it is inherited.
    Endpoint& endpoint() { return *endpoint_; }
    bool is_closed() const { return !endpoint_; }
    bool has_waiters() const { return waiters_ > 0; }

    void start_thread();
    // Whatever is in flight ends with FI_ECANCELED, as does all that is posted later.
    void close(Lock& lock);

    // `call` takes the endpoint and a context. It is repeated while the fabric has no room.
    template <class Call>
    void post(FabricOp& op, Queue queue, Call call)
    {
        if (!track(op))
            return;
        if (!pending_.contains(queue) && try_call(op, call(*endpoint_, &op)))
            return;
        queue_for_retry(op, queue, std::move(call));
    }
    // Cancels a receive, unless a message has matched it.
    void cancel(FabricOp& op);

    // Returns whether it came true. Polls at least once.
    bool wait_until(Lock& lock, const std::function<bool()>& is_true, Instant deadline = never);
    void wait_for(Lock& lock, const Event& event)
    {
        wait_until(lock, [&] { return event.is_signalled(); });
    }

    // Somebody expects progress without having to ask for it.
    void add_unfinished();
    void remove_unfinished()
    {
        --unfinished_;
        wake_waiters();
    }
    // Somebody waits elsewhere, so the thread is not to wait for callers to come back.
    void add_urgent();
    void remove_urgent() { --urgent_; }
    // What they wait for may have come true.
    void wake_waiters();

private:
    friend class Timer;
    enum class Poller { nobody, waiter, own_thread };
    using AnyCall = std::function<ssize_t(Endpoint&, void*)>;
    struct Completions {
        std::array<fi_cq_tagged_entry, 32> entries;
        std::array<fi_addr_t, 32> senders;
    };
    struct PendingOp {
        FabricOp* op;
        AnyCall call;
    };

    bool track(FabricOp& op);
    bool try_call(FabricOp& op, ssize_t result);
    void queue_for_retry(FabricOp& op, Queue queue, AnyCall call);
    void retry_pending();
    void end(FabricOp& op);
    void end_with_failure();

    void poll_once(Lock& lock, Poller poller, Instant deadline);
    ssize_t poll(Completions& completions, bool spins, Instant deadline);
    void interrupt();
    void fire_timers(Instant now);
    bool is_thread_urgent() const { return urgent_ > 0 && waiters_ == 0; }
    void call_thread();
    bool await_absence(Lock& lock);
    void run_thread();

    const pid_t process_;
    const unsigned forks_at_birth_;
    std::mutex mutex_;
    std::optional<Endpoint> endpoint_;
    std::vector<FabricOp*> in_flight_;
    std::map<Queue, std::deque<PendingOp>> pending_;
    std::vector<Timer*> timers_;

    Poller poller_ = Poller::nobody; // who is in the fabric, without the lock
    Instant poll_deadline_ = never;
    std::atomic<bool> is_interrupted_ = false;
    std::condition_variable poll_ended_;
    std::size_t waiters_ = 0;
    std::size_t unfinished_ = 0;
    std::size_t urgent_ = 0;
    std::uint64_t waits_ = 0;

    std::thread thread_;
    std::condition_variable thread_needed_;
    bool is_thread_asleep_ = false;
    bool is_closing_ = false;
};

} // namespace weft::runtime
