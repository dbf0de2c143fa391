#include "completer.h"

#include "interpreter.h"
#include "operation.h"

#include <pthread.h>

#include <thread>

namespace weft::pytorch {

namespace {

// Longer than most training steps.
constexpr std::chrono::seconds longest_idleness{10};

thread_local bool is_completer = false;

} // namespace

bool Completer::is_calling()
{
    return is_completer;
}

void Completer::adopt(const std::shared_ptr<Operation>& operation)
{
    if (!operation->claim_end())
        return;
    Lock lock{mutex_};
    keep_a_thread_free();
    const auto place = pending_.insert(pending_.end(), operation);
    lock.unlock();
    operation->on_end([self = shared_from_this(), place] {
        const std::lock_guard guard{self->mutex_};
        self->ended_.splice(self->ended_.end(), self->pending_, place);
        self->has_ended_.notify_one();
    });
}

void Completer::finish_staging()
{
    Lock lock{mutex_};
    List ended = running_;
    ended.insert(ended.end(), ended_.begin(), ended_.end());
    lock.unlock();
    for (const auto& operation : ended) {
        if (operation && operation->has_steps())
            operation->collect();
    }
}

void Completer::await_idleness()
{
    Lock lock{mutex_};
    while (!has_completed_.wait_for(lock, check_interval, [this] { return is_idle(); })) {
        lock.unlock();
        check_signals();
        lock.lock();
    }
}

void Completer::keep_a_thread_free()
{
    if (free_threads_ > 0)
        return;
    std::thread{&Completer::run, shared_from_this()}.detach();
    ++free_threads_;
}

void Completer::run()
{
    is_completer = true;
    pthread_setname_np(pthread_self(), "weft torch");
    Lock lock{mutex_};
    for (Instant end = after(longest_idleness);;) {
        const Instant now = Clock::now();
        if (now >= next_check_) {
            enforce_timeouts(lock);
        } else if (!ended_.empty() && now >= next_turn_) {
            complete_next(lock);
            end = after(longest_idleness);
        } else if (now >= end && (is_idle() || (free_threads_ > 1 && ended_.empty()))) {
            break;
        } else {
            has_ended_.wait_until(lock, std::min(next_check_, ended_.empty() ? never : next_turn_));
        }
    }
    --free_threads_;
}

void Completer::complete_next(Lock& lock)
{
    const auto place = ended_.begin();
    running_.splice(running_.end(), ended_, place);
    std::shared_ptr<Operation> operation = *place;
    const Instant own_turn = next_turn_ = after(check_interval);
    --free_threads_;
    try {
        keep_a_thread_free();
    } catch (const std::system_error&) { // Few callbacks need one.
    }

    lock.unlock();
    try {
        operation->complete();
    } catch (const std::exception& error) { // The program may have completed the future itself.
        TORCH_WARN("weft: cannot complete a future: ", error.what());
    }
    // Its place in the list goes last, since even dropping it may run Python.
    lock.lock();
    place->reset();
    lock.unlock();
    operation.reset();
    lock.lock();

    running_.erase(place);
    ++free_threads_;
    if (next_turn_ == own_turn)
        next_turn_ = {};
    has_completed_.notify_all();
}

void Completer::enforce_timeouts(Lock& lock)
{
    next_check_ = after(check_interval);
    List pending = pending_;
    lock.unlock();
    for (; !pending.empty(); pending.pop_front())
        pending.front()->enforce_timeout();
    lock.lock();
}

} // namespace weft::pytorch
