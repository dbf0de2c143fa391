#include "worker/progress_thread.h"

#include <poll.h>

#include "base/os/signals_blocked.h"

namespace weft {

ProgressThread::ProgressThread(std::function<void(const Caller&)> after_visit)
    : after_visit_(std::move(after_visit)),
      thread_(
          "weft", [this](const std::stop_token&) { take_turn(); }, [this] { wake_.signal(); })
{}

void ProgressThread::take_turn()
{
    std::unique_lock lock{mutex_};
    const Instant due = schedule_.empty() ? never : schedule_.begin()->first;
    lock.unlock();
    std::array<pollfd, 2> watched{{{sources_.fd(), POLLIN, 0}, {wake_.fd(), POLLIN, 0}}};
    const timespec timeout = time_until(due);
    ppoll(watched.data(), watched.size(), due == never ? nullptr : &timeout, nullptr);
    if (watched[1].revents != 0)
        wake_.clear();

    lock.lock();
    const Instant now = Clock::now();
    if (watched[0].revents != 0) {
        for (Source* source : sources_.ready()) {
            source->is_ready = true;
            if (source->task->place_->first > now && !source->task->is_leaving_)
                reschedule(*source->task, now);
        }
    }
    if (!schedule_.empty() && schedule_.begin()->first <= now)
        visit(*schedule_.begin()->second, lock);
}

void ProgressThread::visit(Task& task, std::unique_lock<std::mutex>& lock)
{
    visiting_ = &task;
    lock.unlock();
    Instant next{};
    std::exception_ptr failure;
    try {
        const Instant due = task.progress_.visit(std::exchange(task.alarm_.is_ready, false),
                                                 std::exchange(task.control_.is_ready, false));
        if (task.progress_.is_standing_in())
            sources_.change(task.input_.fd, EPOLLIN | EPOLLONESHOT, task.input_);
        after_visit_({.patience = BackgroundProgress::patience});
        next = due;
    } catch (const ProgressLock::GaveUp&) { // Its turn comes again after the others'.
    } catch (const std::exception&) {
        failure = std::current_exception();
    }
    lock.lock();
    reschedule(task, task.is_leaving_ ? never : std::max(next, Clock::now()));
    visiting_ = nullptr;
    visit_ended_.notify_all();
    if (failure)
        std::rethrow_exception(failure);
}

void ProgressThread::reschedule(Task& task, Instant due)
{
    Schedule::node_type node = schedule_.extract(task.place_);
    node.key() = due;
    task.place_ = schedule_.insert(std::move(node));
}

ProgressThread::Task::Task(std::shared_ptr<ProgressThread> thread, PollSet& set, bool is_automatic)
    : thread_(std::move(thread)), progress_(set, is_automatic), alarm_{this, set.alarm().fd()},
      control_{this, set.links().control().fd()}, input_{this, is_automatic
                                                                   ? progress_.waker()->fd()
                                                                   : -1}
{
    const SignalsBlocked no_exit; // from a handler, which would wait for the thread
    const std::lock_guard lock{thread_->mutex_};
    try {
        thread_->sources_.watch(alarm_.fd, EPOLLIN, alarm_);
        thread_->sources_.watch(control_.fd, EPOLLIN, control_);
        if (is_automatic)
            thread_->sources_.watch(input_.fd, EPOLLONESHOT, input_);
        place_ = thread_->schedule_.emplace(Instant{}, this);
    } catch (...) {
        forget_sources();
        throw;
    }
    thread_->wake_.signal();
}

ProgressThread::Task::~Task()
{
    const SignalsBlocked no_exit;
    std::unique_lock lock{thread_->mutex_};
    is_leaving_ = true;
    // Plain wait() needs libstdc++ 12, and the process may have loaded an older one.
    thread_->visit_ended_.wait_until(lock, never, [&] { return thread_->visiting_ != this; });
    thread_->schedule_.erase(place_);
    forget_sources();
}

void ProgressThread::Task::forget_sources()
{
    for (const Source* source : {&alarm_, &control_, &input_})
        thread_->sources_.forget(source->fd);
}

} // namespace weft
