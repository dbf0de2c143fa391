// Coroutines for operations of several steps. They run only under their progress engine's lock.
#pragma once

#include <coroutine>
#include <exception>
#include <utility>

namespace weft::runtime {

// Starts at once, and must be awaited.
class [[nodiscard]] Task {
public:
    struct promise_type {
        struct Return : std::suspend_always {
            std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> self) noexcept
            {
                return self.promise().caller;
            }
        };

        Task get_return_object() { return Task{Frame::from_promise(*this)}; }
        std::suspend_never initial_suspend() { return {}; }
        Return final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() { error = std::current_exception(); }

        std::coroutine_handle<> caller = std::noop_coroutine();
        std::exception_ptr error;
    };

    Task(Task&& other) noexcept : frame_{std::exchange(other.frame_, nullptr)} {}
    ~Task()
    {
        if (frame_)
            frame_.destroy();
    }

    bool await_ready() const { return frame_.done(); }
    void await_suspend(std::coroutine_handle<> caller) { frame_.promise().caller = caller; }
    void await_resume() const
    {
        if (frame_.promise().error)
            std::rethrow_exception(frame_.promise().error);
    }

private:
    using Frame = std::coroutine_handle<promise_type>;

    explicit Task(Frame frame) : frame_{frame} {}

    Frame frame_;
};

// Starts at once, and frees itself. Its body catches whatever somebody waits to hear of.
struct DetachedTask {
    struct promise_type {
        DetachedTask get_return_object() { return {}; }
        std::suspend_never initial_suspend() { return {}; }
        std::suspend_never final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() {}
    };
};

// It is signalled once. One coroutine can await it.
class Event {
public:
    Event() = default;
    Event(const Event&) = delete;

    bool is_signalled() const { return is_signalled_; }
    // The waiter runs now, and may destroy this.
    void signal()
    {
        is_signalled_ = true;
        std::exchange(waiter_, std::noop_coroutine()).resume();
    }

    auto operator co_await()
    {
        struct Awaiter {
            bool await_ready() const { return event.is_signalled_; }
            void await_suspend(std::coroutine_handle<> waiter) { event.waiter_ = waiter; }
            void await_resume() const {}

            Event& event;
        };
        return Awaiter{*this};
    }

private:
    bool is_signalled_ = false;
    std::coroutine_handle<> waiter_ = std::noop_coroutine();
};

} // namespace weft::runtime
