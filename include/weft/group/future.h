// The result of an operation that is under way.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

namespace weft::runtime {
class Operation;
}

namespace weft {
inline namespace v1 {

namespace detail {

class Request {
public:
    Request() = default;
    explicit Request(std::shared_ptr<runtime::Operation> operation)
        : operation_{std::move(operation)}
    {}
    Request(Request&&) noexcept = default;
    Request& operator=(Request&& other) noexcept;
    ~Request();

    bool is_valid() const { return operation_ != nullptr; }
    bool wait_for(std::chrono::milliseconds patience) const;
    void on_end(std::function<void()> callback) const;
    void time_out(std::chrono::milliseconds timeout) const;
    void finish(); // Waits, lets go, and throws the operation's error.

private:
    std::shared_ptr<runtime::Operation> operation_;
};

} // namespace detail

// The operation goes on whether or not anybody waits, and uses its buffers until it has ended. So a
// future that is destroyed before then waits, or calls off a receive that no message has matched.
// Several threads may call its const members at once.
template <class T = void>
class [[nodiscard]] Future {
public:
    Future() = default;
    explicit Future(detail::Request request, std::function<T()> unpack = {})
        : request_{std::move(request)}, unpack_{std::move(unpack)}
    {}

    bool valid() const { return request_.is_valid(); }
    bool ready() const { return wait_for({}); }
    bool wait_for(std::chrono::milliseconds patience) const { return request_.wait_for(patience); }

    // Has it called once the operation has ended, on any thread. It must neither throw nor call the
    // library. An operation takes only one.
    void on_end(std::function<void()> callback) const { request_.on_end(std::move(callback)); }

    // Unless the operation ends first, fails the group with an error that names this timeout and
    // the ranks that are to blame. It returns at once.
    void time_out(std::chrono::milliseconds timeout) const { request_.time_out(timeout); }

    // Waits, and gives the result or throws, once. Serialized objects are unpacked only here.
    T get()
    {
        request_.finish();
        if constexpr (std::is_void_v<T>) {
            if (!unpack_)
                return;
        }
        return std::exchange(unpack_, nullptr)();
    }

    // The same operation, whose get() passes the result to `take`.
    template <std::invocable<T> Take>
    Future<> then(Take take) &&
    {
        return Future<>{std::move(request_),
                        [unpack = std::move(unpack_), take = std::move(take)] { take(unpack()); }};
    }

private:
    detail::Request request_;
    std::function<T()> unpack_;
};

} // namespace v1
} // namespace weft
