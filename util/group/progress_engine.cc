#include "progress_engine.h"

#include <weft/group/error.h>

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace weft::runtime {

namespace {

using namespace std::chrono_literals;

// A waiter polls for this long before it lets the fabric put it to sleep.
constexpr auto longest_spin = 1ms;
// How long callers may stay away, with and without unfinished work, before the thread steps in.
constexpr auto short_absence = 1ms;
constexpr auto long_absence = 50ms;
// The fabric tells nobody that it has room again.
constexpr auto retry_interval = 1ms;

// Counts the forks since its first call, which saves each operation a getpid.
unsigned count_forks()
{
    static constinit std::atomic<unsigned> forks = 0;
    [[maybe_unused]] static const int is_counting =
        pthread_atfork(nullptr, nullptr, [] { ++forks; });
    return forks.load(std::memory_order_relaxed);
}

} // namespace

Timer::Timer(ProgressEngine& progress, Instant time) : progress_{progress}
{
    progress.timers_.push_back(this);
    if (progress.is_closed())
        signal();
    expire_by(time);
}

Timer::~Timer()
{
    std::erase(progress_.timers_, this);
}

void Timer::expire_by(Instant time)
{
    time_ = std::min(time_, time);
    if (time_ < progress_.poll_deadline_)
        progress_.interrupt();
}

ProgressEngine::ProgressEngine(const HostAndPort* listen_at)
    : process_{getpid()}, forks_at_birth_{count_forks()}, endpoint_{std::in_place, listen_at}
{}

ProgressEngine::~ProgressEngine()
{
    Lock held{mutex_};
    close(held);
}

bool ProgressEngine::is_inherited() const
{
    return count_forks() != forks_at_birth_ && getpid() != process_;
}

ProgressEngine::Lock ProgressEngine::lock()
{
    if (is_inherited())
        throw Error(Cause::invalid, "the child of a fork cannot use its parent's group");
    return Lock{mutex_};
}

void ProgressEngine::start_thread()
{
    // The thread inherits the mask, and so leaves every signal to the application.
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    std::string refusal;
    try {
        thread_ = std::thread{&ProgressEngine::run_thread, this};
    } catch (const std::exception& error) {
        refusal = error.what();
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    if (!thread_.joinable())
        throw Error(Cause::system, "cannot start a thread: " + refusal);
    pthread_setname_np(thread_.native_handle(), "weft group");
}

void ProgressEngine::close(Lock& lock)
{
    if (std::exchange(is_closing_, true))
        return;
    interrupt();
    thread_needed_.notify_one();
    if (thread_.joinable()) {
        lock.unlock();
        thread_.join();
        lock.lock();
    }
    poll_ended_.wait_until(lock, never, [&] { return poller_ == Poller::nobody; });

    endpoint_.reset();
    pending_.clear();
    while (!in_flight_.empty()) {
        in_flight_.back()->error = FI_ECANCELED;
        end(*in_flight_.back());
    }
    fire_timers(never);
    poll_ended_.notify_all();
}

// ---- Operations

bool ProgressEngine::track(FabricOp& op)
{
    if (is_closed()) {
        op.error = FI_ECANCELED;
        op.signal();
        return false;
    }
    op.place_ = in_flight_.size();
    in_flight_.push_back(&op);
    return true;
}

// Returns false if the call has to be repeated.
bool ProgressEngine::try_call(FabricOp& op, ssize_t result)
{
    if (result < 0 && result != -FI_EAGAIN) {
        op.error = static_cast<int>(-result);
        op.was_refused = true;
        end(op);
    }
    return result != -FI_EAGAIN;
}

void ProgressEngine::queue_for_retry(FabricOp& op, Queue queue, AnyCall call)
{
    try {
        pending_[queue].push_back({&op, std::move(call)});
    } catch (const std::bad_alloc&) {
        try_call(op, -FI_ENOMEM);
    }
    if (poll_deadline_ > Clock::now() + retry_interval)
        interrupt();
}

void ProgressEngine::retry_pending()
{
    for (auto next = pending_.begin(); next != pending_.end();) {
        std::deque<PendingOp>& queue = next->second;
        while (!queue.empty() &&
               try_call(*queue.front().op, queue.front().call(*endpoint_, queue.front().op)))
            queue.pop_front();
        next = queue.empty() ? pending_.erase(next) : std::next(next);
    }
}

void ProgressEngine::cancel(FabricOp& op)
{
    if (!is_closed() && !op.is_signalled())
        fi_cancel(&endpoint_->handle()->fid, &op);
}

void ProgressEngine::end(FabricOp& op)
{
    in_flight_.back()->place_ = op.place_;
    in_flight_[op.place_] = in_flight_.back();
    in_flight_.pop_back();
    op.signal();
}

void ProgressEngine::end_with_failure()
{
    fi_cq_err_entry failure{};
    fi_weft_error details{};
    if (endpoint_->weft().cq_readerr(endpoint_->completions(), &failure, &details, 0) != 1 ||
        !failure.op_context)
        return;
    auto& op = *static_cast<FabricOp*>(failure.op_context);
    op.entry = {&op, failure.flags, failure.len, failure.buf, failure.data, failure.tag};
    op.sender = details.addr;
    op.error = failure.err;
    op.overflow = failure.olen;
    op.details = details;
    try {
        op.reason = details.reason;
    } catch (const std::bad_alloc&) { // The code alone must do.
    }
    end(op);
}

// ---- Polling

bool ProgressEngine::wait_until(Lock& lock, const std::function<bool()>& is_true, Instant deadline)
{
    ++waiters_;
    while (!is_true() && !is_closed()) {
        if (poller_ == Poller::nobody && !is_closing_) {
            poll_once(lock, Poller::waiter, deadline);
        } else {
            if (poller_ == Poller::own_thread)
                interrupt();
            poll_ended_.wait_until(lock, deadline); // libstdc++ 11 lacks the symbol for wait().
        }
        if (deadline != never && Clock::now() >= deadline)
            break;
    }
    ++waits_;
    --waiters_;
    call_thread();
    return is_true();
}

void ProgressEngine::poll_once(Lock& lock, Poller poller, Instant deadline)
{
    for (const Timer* timer : timers_)
        deadline = timer->is_signalled() ? deadline : std::min(deadline, timer->time_);
    if (!pending_.empty())
        deadline = std::min(deadline, Clock::now() + retry_interval);

    Completions completions;
    poller_ = poller;
    poll_deadline_ = deadline;
    is_interrupted_.store(false, std::memory_order_relaxed);
    lock.unlock();
    const ssize_t count = poll(completions, poller == Poller::waiter, deadline);
    lock.lock();
    poller_ = Poller::nobody;

    for (ssize_t index = 0; index < count; ++index) {
        auto& op = *static_cast<FabricOp*>(completions.entries[index].op_context);
        op.entry = completions.entries[index];
        op.sender = completions.senders[index];
        end(op);
    }
    if (count == -FI_EAVAIL)
        end_with_failure();
    retry_pending();
    if (!timers_.empty())
        fire_timers(Clock::now());
    poll_ended_.notify_all();
}

ssize_t ProgressEngine::poll(Completions& completions, bool spins, Instant deadline)
{
    constexpr int reads_between_clocks = 32;
    fid_cq* queue = endpoint_->completions();
    auto& [entries, senders] = completions;
    for (Instant spin_end = never;;) {
        for (int read = 0; read < (spins && spin_end != never ? reads_between_clocks : 1); ++read) {
            const ssize_t count =
                fi_cq_readfrom(queue, entries.data(), entries.size(), senders.data());
            if (count != -FI_EAGAIN)
                return count;
        }
        const Instant now = Clock::now();
        if (now >= deadline || is_interrupted_.load(std::memory_order_relaxed))
            return 0;
        spin_end = std::min(spin_end, now + longest_spin);
        if (!spins || now >= spin_end)
            return fi_cq_sreadfrom(queue, entries.data(), entries.size(), senders.data(), nullptr,
                                   milliseconds_until(deadline));
    }
}

void ProgressEngine::interrupt()
{
    if (poller_ != Poller::nobody && !is_interrupted_.exchange(true, std::memory_order_relaxed))
        fi_cq_signal(endpoint_->completions());
}

void ProgressEngine::fire_timers(Instant now)
{
    // Firing one can add and remove others. Those that it adds wait for the next poll.
    for (std::size_t left = timers_.size(); left > 0; --left) {
        const auto due = std::ranges::find_if(timers_, [&](const Timer* timer) {
            return !timer->is_signalled() && timer->time_ <= now;
        });
        if (due == timers_.end())
            return;
        (*due)->signal();
    }
}

// ---- The progress engine's own thread

void ProgressEngine::add_unfinished()
{
    ++unfinished_;
    call_thread();
}

void ProgressEngine::add_urgent()
{
    ++urgent_;
    call_thread();
}

void ProgressEngine::call_thread()
{
    if (waiters_ == 0 && unfinished_ > 0 &&
        (std::exchange(is_thread_asleep_, false) || urgent_ > 0))
        thread_needed_.notify_one();
}

void ProgressEngine::wake_waiters()
{
    if (poller_ == Poller::waiter)
        interrupt();
    else if (waiters_ > 0)
        poll_ended_.notify_all();
}

// Returns whether callers have stayed away.
bool ProgressEngine::await_absence(Lock& lock)
{
    const std::uint64_t waits = waits_;
    thread_needed_.wait_for(lock, short_absence);
    if (waits_ == waits && (unfinished_ == 0 || waiters_ > 0) && !is_closing_) {
        is_thread_asleep_ = true;
        const bool is_woken = thread_needed_.wait_for(
            lock, long_absence, [&] { return !is_thread_asleep_ || is_closing_; });
        is_thread_asleep_ = false;
        if (is_woken)
            return false;
    }
    return waits_ == waits;
}

void ProgressEngine::run_thread()
{
    Lock held = lock();
    while (!is_closing_) {
        if (!is_thread_urgent() && !await_absence(held))
            continue;
        const std::uint64_t waits = waits_;
        while (waits_ == waits && waiters_ == 0 && !is_closing_)
            poll_once(held, Poller::own_thread, never);
    }
}

} // namespace weft::runtime
