#include "completer.h"

#include "operation.h"

#include <pthread.h>

#include <thread>

namespace weft::pytorch {

namespace {

using namespace std::chrono_literals;

constexpr auto timeout_interval = 100ms;
// Longer than most training steps.
constexpr auto longest_idleness = 10s;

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
    if (!has_thread_) {
        std::thread{&Completer::run, shared_from_this()}.detach();
        has_thread_ = true;
    }
    const auto place = pending_.insert(pending_.end(), operation);
    lock.unlock();
    operation->on_end([self = shared_from_this(), place] {
        const std::lock_guard guard{self->mutex_};
        self->ended_.splice(self->ended_.end(), self->pending_, place);
        self->changed_.notify_all();
    });
}

void Completer::finish_staging()
{
    Lock lock{mutex_};
    const List ended = ended_;
    lock.unlock();
    for (const auto& operation : ended) {
        if (operation && operation->has_steps())
            operation->collect();
    }
}

void Completer::await_idleness()
{
    Lock lock{mutex_};
    changed_.wait(lock, [this] { return pending_.empty() && ended_.empty(); });
}

void Completer::run()
{
    is_completer = true;
    pthread_setname_np(pthread_self(), "weft torch");
    Lock lock{mutex_};
    Instant next_check = after(timeout_interval);
    Instant last_use = Clock::now();
    while (!pending_.empty() || !ended_.empty() || Clock::now() < last_use + longest_idleness) {
        if (changed_.wait_until(lock, next_check, [this] { return !ended_.empty(); })) {
            complete_next(lock);
            last_use = Clock::now();
        }
        if (Clock::now() >= next_check) {
            enforce_timeouts(lock);
            next_check = after(timeout_interval);
        }
    }
    has_thread_ = false;
}

// Its place in the list goes last, since even dropping it may run Python.
void Completer::complete_next(Lock& lock)
{
    std::shared_ptr<Operation> operation = ended_.front();
    lock.unlock();
    try {
        operation->complete();
    } catch (const std::exception& error) { // The program may have completed the future itself.
        TORCH_WARN("weft: cannot complete a future: ", error.what());
    }
    lock.lock();
    ended_.front().reset();
    lock.unlock();
    operation.reset();
    lock.lock();
    ended_.pop_front();
    changed_.notify_all();
}

// Only this thread removes operations, so they outlast the copy.
void Completer::enforce_timeouts(Lock& lock)
{
    const List pending = pending_;
    lock.unlock();
    for (const auto& operation : pending)
        operation->enforce_timeout();
    lock.lock();
}

} // namespace weft::pytorch
