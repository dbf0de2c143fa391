// What a future waits for.
#pragma once

#include "progress_engine.h"

namespace weft::runtime {

// But for those that wait, every call needs the progress engine's lock.
class Operation {
public:
    explicit Operation(std::shared_ptr<ProgressEngine> progress) : progress_{std::move(progress)}
    {
        progress_->add_unfinished();
    }
    virtual ~Operation() = default;

    void finish(std::exception_ptr error = nullptr)
    {
        error_ = std::move(error);
        progress_->remove_unfinished();
        is_finished_.store(true, std::memory_order_release);
    }

    enum class Urgency { polling, blocking, abandoning };
    bool wait_until(Instant deadline, Urgency urgency);
    bool is_inherited() const { return progress_->is_inherited(); }
    const std::exception_ptr& error() const { return error_; }

protected:
    ProgressEngine& progress() const { return *progress_; }

private:
    virtual void flush() {}  // A thread is about to block.
    virtual void cancel() {} // Nobody wants the result.

    std::shared_ptr<ProgressEngine> progress_;
    std::exception_ptr error_;
    std::atomic<bool> is_finished_ = false;
};

} // namespace weft::runtime
