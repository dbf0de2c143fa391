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
    void finish(); // Waits, lets go, and throws the operation's error.

private:
    std::shared_ptr<runtime::Operation> operation_;
};

} // namespace detail

// The operation goes on whether or not anybody waits, and uses its buffers until it has ended. So a
// future that is destroyed before then waits, or calls off a receive that no message has matched.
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

private:
    detail::Request request_;
    std::function<T()> unpack_;
};

} // namespace v1
} // namespace weft
