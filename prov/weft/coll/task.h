#pragma once

#include <coroutine>
#include <exception>
#include <utility>

namespace weft::coll {

// A coroutine that starts when it is awaited, and ends with this object.
class [[nodiscard]] Task {
public:
    struct promise_type {
        struct Return : std::suspend_always {
            std::coroutine_handle<> await_suspend(std::coroutine_handle<>) const noexcept
            {
                return caller;
            }
            std::coroutine_handle<> caller;
        };

        Task get_return_object() { return Task{Handle::from_promise(*this)}; }
        std::suspend_always initial_suspend() const noexcept { return {}; }
        Return final_suspend() const noexcept { return {{}, caller}; }
        void return_void() const {}
        void unhandled_exception() { error = std::current_exception(); }

        std::coroutine_handle<> caller = std::noop_coroutine();
        std::exception_ptr error;
    };
    using Handle = std::coroutine_handle<promise_type>;

    Task() = default;
    Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
    Task& operator=(Task&& other) noexcept
    {
        std::swap(handle_, other.handle_);
        return *this;
    }
    ~Task()
    {
        if (handle_)
            handle_.destroy();
    }

    Handle handle() const { return handle_; }

    bool await_ready() const { return false; }
    Handle await_suspend(std::coroutine_handle<> caller) const
    {
        handle_.promise().caller = caller;
        return handle_;
    }
    // Throws what it has thrown.
    void await_resume() const
    {
        if (handle_.promise().error)
            std::rethrow_exception(handle_.promise().error);
    }

private:
    explicit Task(Handle handle) : handle_(handle) {}

    Handle handle_;
};

} // namespace weft::coll
