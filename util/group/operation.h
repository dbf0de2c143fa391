// What a future waits for.
#pragma once

#include "progress_engine.h"

namespace weft::runtime {

// Making and finishing one need the progress engine's lock. The other calls take it.
class Operation {
public:
    explicit Operation(std::shared_ptr<ProgressEngine> progress) : progress_{std::move(progress)}
    {
        progress_->add_unfinished();
    }
    virtual ~Operation() = default;

    void finish(std::exception_ptr error = nullptr);

    enum class Urgency { polling, blocking, abandoning };
    bool wait_until(Instant deadline, Urgency urgency);
    void call_at_end(std::function<void()> callback);
    void time_out(std::chrono::milliseconds timeout);
    bool is_inherited() const { return progress_->is_inherited(); }
    const std::exception_ptr& error() const { return error_; }

protected:
    ProgressEngine& progress() const { return *progress_; }

private:
    virtual void flush() {}  // A thread is about to block.
    virtual void cancel() {} // Nobody wants the result.
    virtual void on_timeout(std::chrono::milliseconds) {}

    bool is_finished() const { return is_finished_.load(std::memory_order_acquire); }

    std::shared_ptr<ProgressEngine> progress_;
    std::exception_ptr error_;
    std::function<void()> at_end_;
    std::atomic<bool> is_finished_ = false;
};

} // namespace weft::runtime
