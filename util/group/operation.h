// What a future waits for.
#pragma once

#include "reactor.h"

namespace weft::runtime {

// But for those that wait, every call needs the reactor's lock.
class Operation {
public:
    explicit Operation(std::shared_ptr<Reactor> reactor) : reactor_{std::move(reactor)}
    {
        reactor_->add_unfinished();
    }
    virtual ~Operation() = default;

    void finish(std::exception_ptr error = nullptr)
    {
        error_ = std::move(error);
        reactor_->remove_unfinished();
        is_finished_.store(true, std::memory_order_release);
    }

    enum class Interest { passing, urgent, none };
    bool wait_until(Instant deadline, Interest interest);
    bool is_inherited() const { return reactor_->is_inherited(); }
    const std::exception_ptr& error() const { return error_; }

protected:
    Reactor& reactor() const { return *reactor_; }

private:
    virtual void hurry() {}    // A thread is about to block.
    virtual void call_off() {} // Nobody wants the result.

    std::shared_ptr<Reactor> reactor_;
    std::exception_ptr error_;
    std::atomic<bool> is_finished_ = false;
};

} // namespace weft::runtime
