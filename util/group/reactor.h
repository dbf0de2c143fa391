// Drives one endpoint for any number of threads.
//
// One thread at a time polls, and resumes the coroutines whose transfers have ended. That is a
// thread which waits for a result, so that a blocking call hands nothing over. While none waits, a
// thread of the reactor's own steps in.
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

class Reactor;

// One call to the fabric. It must live until it has happened.
class Transfer : public Event {
public:
    fi_cq_tagged_entry entry{};
    int error = 0;            // a positive FI_E* value
    bool was_refused = false; // by the call itself
    std::size_t overflow = 0;
    std::string text;

private:
    friend class Reactor;
    std::size_t place_ = 0; // among those under way
};

// Happens at its time, when it is told to, or when the reactor closes.
class Alarm : public Event {
public:
    Alarm(Reactor& reactor, Instant time);
    ~Alarm();

    void bring_forward(Instant time);

private:
    friend class Reactor;
    Reactor& reactor_;
    Instant time_ = never;
};

// But for is_inherited(), lock() and the destructor, every call needs the lock.
class Reactor {
public:
    using Lock = std::unique_lock<std::mutex>;
    // Of calls that must keep their order: a peer's address for sends, or one of these.
    using Queue = fi_addr_t;
    static constexpr Queue receives = FI_ADDR_UNSPEC;
    static constexpr Queue collectives = FI_ADDR_UNSPEC - 1;

    explicit Reactor(const HostAndPort* listen_at = nullptr);
    ~Reactor();

    // Through fork, and so without its threads, one of which may hold the lock.
    bool is_inherited() const;
    Lock lock(); // Throws if it is inherited.
    Endpoint& endpoint() { return *endpoint_; }
    bool is_closed() const { return !endpoint_; }
    bool has_waiters() const { return waiters_ > 0; }

    void start_thread();
    // Whatever is under way ends with FI_ECANCELED, as does all that is posted later.
    void close(Lock& lock);

    // `call` takes the endpoint and a context. It is repeated while the fabric has no room.
    template <class Call>
    void post(Transfer& transfer, Queue queue, Call call)
    {
        if (!enlist(transfer))
            return;
        if (!postponed_.contains(queue) && try_call(transfer, call(*endpoint_, &transfer)))
            return;
        postpone(transfer, queue, std::move(call));
    }
    // Calls off a receive, unless a message has matched it.
    void cancel(Transfer& transfer);

    // Returns whether it came true. Polls at least once.
    bool wait_until(Lock& lock, const std::function<bool()>& is_true, Instant deadline = never);
    void wait_for(Lock& lock, const Event& event)
    {
        wait_until(lock, [&] { return event.has_happened(); });
    }

    // Somebody expects progress without having to ask for it.
    void add_unfinished();
    void remove_unfinished()
    {
        --unfinished_;
        wake_waiters();
    }
    // What they wait for may have come true.
    void wake_waiters();

private:
    friend class Alarm;
    enum class Poller { nobody, waiter, own_thread };
    using AnyCall = std::function<ssize_t(Endpoint&, void*)>;
    struct Postponed {
        Transfer* transfer;
        AnyCall call;
    };

    bool enlist(Transfer& transfer);
    bool try_call(Transfer& transfer, ssize_t result);
    void postpone(Transfer& transfer, Queue queue, AnyCall call);
    void retry_postponed();
    void end(Transfer& transfer);
    void end_with_failure();

    void take_turn(Lock& lock, Poller poller, Instant deadline);
    ssize_t poll(std::span<fi_cq_tagged_entry> entries, bool spins, Instant deadline);
    void interrupt();
    void ring_alarms(Instant now);
    void step_in_when_needed();

    const pid_t process_;
    const unsigned forks_at_birth_;
    std::mutex mutex_;
    std::optional<Endpoint> endpoint_;
    std::vector<Transfer*> under_way_;
    std::map<Queue, std::deque<Postponed>> postponed_;
    std::vector<Alarm*> alarms_;

    Poller poller_ = Poller::nobody; // who is in the fabric, without the lock
    Instant poll_deadline_ = never;
    std::atomic<bool> is_interrupted_ = false;
    std::condition_variable turn_ended_;
    std::size_t waiters_ = 0;
    std::size_t unfinished_ = 0;
    std::uint64_t waits_ = 0;

    std::thread thread_;
    std::condition_variable thread_needed_;
    bool thread_dozes_ = false;
    bool is_closing_ = false;
};

} // namespace weft::runtime
