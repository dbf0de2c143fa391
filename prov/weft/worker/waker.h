// What threads sleep on while they wait for one queue or counter. Safe for any thread, under any
// lock.
//
// A sleeper arms it, then looks for what it wants, and only then sleeps.
//
// A thread that is about to sleep marks its rings as able to block. From then on a local peer
// exchanges a flag after each write or read, and if that was set sends one byte on the pair's Unix
// socket. A watched completion queue seems to be full, so that the short paths need no test for
// sleepers.
#pragma once

#include <list>
#include <optional>

#include "base/os/event_fd.h"
#include "base/os/poller.h"
#include "worker/interruptible_wait.h"

namespace weft {

class Waker {
public:
    enum class Generation : std::uint64_t {};

    // Counts a thread as waiting.
    class Waiter : NonMovable {
    public:
        explicit Waiter(Waker& waker) : waker_(waker) { ++waker_.waiters_; }
        ~Waiter() { --waker_.waiters_; }

    private:
        Waker& waker_;
    };

    // These three make the descriptors if there are none yet, or throw.
    int fd();
    // `source` wakes sleepers for as long as it is readable, until it is closed.
    void watch(int source);
    Generation arm();
    void forget(int source);

    // Returns once wake() has been called since the ticket was given, or sooner. Throws if it
    // needs a descriptor and gets none.
    void sleep(Generation generation, InterruptibleWait& wait);
    // For an application that will sleep on fd() itself, until the next wake().
    void lend() { is_lent_ = true; }
    void wake() noexcept;

    bool is_awaited() const { return waiters_ > 0 || is_lent_; }

private:
    void open();
    void follow(std::unique_lock<std::mutex>& lock, InterruptibleWait& wait);

    std::atomic<bool> is_armed_{false};
    std::atomic<bool> is_lent_{false};
    std::atomic<unsigned> waiters_{0};

    std::mutex mutex_;
    std::optional<Poller<Waker>> sources_;
    std::optional<EventFd> bell_;
    bool has_rung_ = false;
    std::uint64_t wakes_ = 0;
    // One thread sleeps on the descriptor, and rings a bell for each of the others when it wakes.
    // No signal would end their wait on a condition variable.
    bool has_leader_ = false;
    std::list<EventFd> followers_;
    std::list<EventFd> spare_bells_;
};

} // namespace weft
