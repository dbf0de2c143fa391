#include "reactor.h"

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

// How many have led to this process since the first call. It saves each operation a getpid.
unsigned count_forks()
{
    static constinit std::atomic<unsigned> forks = 0;
    [[maybe_unused]] static const int is_counting =
        pthread_atfork(nullptr, nullptr, [] { ++forks; });
    return forks.load(std::memory_order_relaxed);
}

} // namespace

Alarm::Alarm(Reactor& reactor, Instant time) : reactor_{reactor}
{
    reactor.alarms_.push_back(this);
    if (reactor.is_closed())
        happen();
    bring_forward(time);
}

Alarm::~Alarm()
{
    std::erase(reactor_.alarms_, this);
}

void Alarm::bring_forward(Instant time)
{
    time_ = std::min(time_, time);
    if (time_ < reactor_.poll_deadline_)
        reactor_.interrupt();
}

Reactor::Reactor(const HostAndPort* listen_at)
    : process_{getpid()}, forks_at_birth_{count_forks()}, endpoint_{std::in_place, listen_at}
{}

Reactor::~Reactor()
{
    Lock held{mutex_};
    close(held);
}

bool Reactor::is_inherited() const
{
    return count_forks() != forks_at_birth_ && getpid() != process_;
}

Reactor::Lock Reactor::lock()
{
    if (is_inherited())
        throw Error(Cause::invalid, "the child of a fork cannot use its parent's group");
    return Lock{mutex_};
}

void Reactor::start_thread()
{
    // The thread inherits the mask, and so leaves every signal to the application.
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    std::string refusal;
    try {
        thread_ = std::thread{&Reactor::step_in_when_needed, this};
    } catch (const std::exception& error) {
        refusal = error.what();
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    if (!thread_.joinable())
        throw Error(Cause::system, "cannot start a thread: " + refusal);
    pthread_setname_np(thread_.native_handle(), "weft group");
}

void Reactor::close(Lock& lock)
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
    turn_ended_.wait_until(lock, never, [&] { return poller_ == Poller::nobody; });

    endpoint_.reset();
    postponed_.clear();
    while (!under_way_.empty()) {
        under_way_.back()->error = FI_ECANCELED;
        end(*under_way_.back());
    }
    ring_alarms(never);
    turn_ended_.notify_all();
}

// ---- Transfers

bool Reactor::enlist(Transfer& transfer)
{
    if (is_closed()) {
        transfer.error = FI_ECANCELED;
        transfer.happen();
        return false;
    }
    transfer.place_ = under_way_.size();
    under_way_.push_back(&transfer);
    return true;
}

// Returns false if the call has to be repeated.
bool Reactor::try_call(Transfer& transfer, ssize_t result)
{
    if (result < 0 && result != -FI_EAGAIN) {
        transfer.error = static_cast<int>(-result);
        transfer.was_refused = true;
        end(transfer);
    }
    return result != -FI_EAGAIN;
}

void Reactor::postpone(Transfer& transfer, Queue queue, AnyCall call)
{
    try {
        postponed_[queue].push_back({&transfer, std::move(call)});
    } catch (const std::bad_alloc&) {
        try_call(transfer, -FI_ENOMEM);
    }
    if (poll_deadline_ > Clock::now() + retry_interval)
        interrupt();
}

void Reactor::retry_postponed()
{
    for (auto next = postponed_.begin(); next != postponed_.end();) {
        std::deque<Postponed>& queue = next->second;
        while (!queue.empty() && try_call(*queue.front().transfer,
                                          queue.front().call(*endpoint_, queue.front().transfer)))
            queue.pop_front();
        next = queue.empty() ? postponed_.erase(next) : std::next(next);
    }
}

void Reactor::cancel(Transfer& transfer)
{
    if (!is_closed() && !transfer.has_happened())
        fi_cancel(&endpoint_->handle()->fid, &transfer);
}

void Reactor::end(Transfer& transfer)
{
    under_way_.back()->place_ = transfer.place_;
    under_way_[transfer.place_] = under_way_.back();
    under_way_.pop_back();
    transfer.happen();
}

void Reactor::end_with_failure()
{
    fid_cq* queue = endpoint_->completions();
    fi_cq_err_entry failure{};
    if (fi_cq_readerr(queue, &failure, 0) != 1 || !failure.op_context)
        return;
    auto& transfer = *static_cast<Transfer*>(failure.op_context);
    transfer.entry = {&transfer,   failure.flags, failure.len,
                      failure.buf, failure.data,  failure.tag};
    transfer.error = failure.err;
    transfer.overflow = failure.olen;
    try {
        transfer.text = fi_cq_strerror(queue, failure.prov_errno, failure.err_data, nullptr, 0);
    } catch (const std::bad_alloc&) { // The code alone must do.
    }
    end(transfer);
}

// ---- Polling

bool Reactor::wait_until(Lock& lock, const std::function<bool()>& is_true, Instant deadline)
{
    ++waiters_;
    while (!is_true() && !is_closed()) {
        if (poller_ == Poller::nobody && !is_closing_) {
            take_turn(lock, Poller::waiter, deadline);
        } else {
            if (poller_ == Poller::own_thread)
                interrupt();
            turn_ended_.wait_until(lock, deadline); // libstdc++ 11 lacks the symbol for wait().
        }
        if (deadline != never && Clock::now() >= deadline)
            break;
    }
    ++waits_;
    if (--waiters_ == 0 && unfinished_ > 0 && std::exchange(thread_dozes_, false))
        thread_needed_.notify_one();
    return is_true();
}

void Reactor::take_turn(Lock& lock, Poller poller, Instant deadline)
{
    for (const Alarm* alarm : alarms_)
        deadline = alarm->has_happened() ? deadline : std::min(deadline, alarm->time_);
    if (!postponed_.empty())
        deadline = std::min(deadline, Clock::now() + retry_interval);

    std::array<fi_cq_tagged_entry, 32> entries;
    poller_ = poller;
    poll_deadline_ = deadline;
    is_interrupted_.store(false, std::memory_order_relaxed);
    lock.unlock();
    const ssize_t count = poll(entries, poller == Poller::waiter, deadline);
    lock.lock();
    poller_ = Poller::nobody;

    for (ssize_t index = 0; index < count; ++index) {
        auto& transfer = *static_cast<Transfer*>(entries[index].op_context);
        transfer.entry = entries[index];
        end(transfer);
    }
    if (count == -FI_EAVAIL)
        end_with_failure();
    retry_postponed();
    if (!alarms_.empty())
        ring_alarms(Clock::now());
    turn_ended_.notify_all();
}

ssize_t Reactor::poll(std::span<fi_cq_tagged_entry> entries, bool spins, Instant deadline)
{
    constexpr int reads_between_clocks = 32;
    fid_cq* queue = endpoint_->completions();
    for (Instant spin_end = never;;) {
        for (int read = 0; read < (spins && spin_end != never ? reads_between_clocks : 1); ++read) {
            const ssize_t count = fi_cq_read(queue, entries.data(), entries.size());
            if (count != -FI_EAGAIN)
                return count;
        }
        const Instant now = Clock::now();
        if (now >= deadline || is_interrupted_.load(std::memory_order_relaxed))
            return 0;
        spin_end = std::min(spin_end, now + longest_spin);
        if (!spins || now >= spin_end)
            return fi_cq_sread(queue, entries.data(), entries.size(), nullptr,
                               milliseconds_until(deadline));
    }
}

void Reactor::interrupt()
{
    if (poller_ != Poller::nobody && !is_interrupted_.exchange(true, std::memory_order_relaxed))
        fi_cq_signal(endpoint_->completions());
}

void Reactor::ring_alarms(Instant now)
{
    // Ringing one can add and remove others. Those that it adds wait for the next turn.
    for (std::size_t left = alarms_.size(); left > 0; --left) {
        const auto due = std::ranges::find_if(alarms_, [&](const Alarm* alarm) {
            return !alarm->has_happened() && alarm->time_ <= now;
        });
        if (due == alarms_.end())
            return;
        (*due)->happen();
    }
}

// ---- The reactor's own thread

void Reactor::add_unfinished()
{
    ++unfinished_;
    if (waiters_ == 0 && std::exchange(thread_dozes_, false))
        thread_needed_.notify_one();
}

void Reactor::wake_waiters()
{
    if (poller_ == Poller::waiter)
        interrupt();
    else if (waiters_ > 0)
        turn_ended_.notify_all();
}

void Reactor::step_in_when_needed()
{
    Lock held = lock();
    while (!is_closing_) {
        const std::uint64_t waits = waits_;
        thread_needed_.wait_for(held, short_absence);
        if (waits_ == waits && (unfinished_ == 0 || waiters_ > 0) && !is_closing_) {
            thread_dozes_ = true;
            const bool is_woken = thread_needed_.wait_for(
                held, long_absence, [&] { return !thread_dozes_ || is_closing_; });
            thread_dozes_ = false;
            if (is_woken)
                continue;
        }
        while (waits_ == waits && waiters_ == 0 && !is_closing_)
            take_turn(held, Poller::own_thread, never);
    }
}

} // namespace weft::runtime
