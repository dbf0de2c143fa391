// A domain's one background thread. It sleeps on one epoll set, and visits each poll set when its
// descriptors or its BackgroundProgress call for that.
#pragma once

#include <condition_variable>
#include <map>

#include "base/os/background_thread.h"
#include "base/os/event_fd.h"
#include "worker/background_progress.h"

namespace weft {

class ProgressThread {
public:
    class Task;

    // `after_visit` may throw ProgressLock::GaveUp, and is then called again.
    explicit ProgressThread(std::function<void(const Caller&)> after_visit);

private:
    using Schedule = std::multimap<Instant, Task*>;

    // A descriptor in the epoll set.
    struct Source {
        Task* task = nullptr;
        int fd = -1;
        bool is_ready = false;
    };

    void take_turn();
    void visit(Task& task, std::unique_lock<std::mutex>& lock);
    void reschedule(Task& task, Instant due);

    std::function<void(const Caller&)> after_visit_;
    std::mutex mutex_; // for the rest, and not held during a visit
    Schedule schedule_;
    Poller<Source> sources_;
    EventFd wake_;
    Task* visiting_ = nullptr;
    std::condition_variable visit_ended_;
    BackgroundThread thread_;
};

// The thread looks after the poll set for as long as this lives. It must not be destroyed under a
// progress lock.
class ProgressThread::Task : NonMovable {
public:
    Task(std::shared_ptr<ProgressThread> thread, PollSet& set, bool is_automatic);
    ~Task();

private:
    friend ProgressThread;

    void forget_sources();

    std::shared_ptr<ProgressThread> thread_;
    BackgroundProgress progress_;
    Source alarm_;
    Source control_;
    Source input_;
    Schedule::iterator place_;
    bool is_leaving_ = false;
};

} // namespace weft
