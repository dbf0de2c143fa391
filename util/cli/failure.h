// How a run goes wrong, and the exit status that says so.
#pragma once

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>

namespace weft {

enum class Status : std::uint8_t { success, failed, usage, unavailable, corrupt, last = corrupt };

class Failure : public std::runtime_error {
public:
    Failure(Status status, const std::string& cause) : std::runtime_error(cause), status_(status) {}
    explicit Failure(const std::string& cause) : Failure(Status::failed, cause) {}

    [[nodiscard]] Status status() const { return status_; }

    // The same failure, told with what it happened to.
    [[nodiscard]] Failure about(const std::string& subject) const
    {
        return {status_, subject + ": " + what()};
    }

private:
    Status status_;
};

inline Status status_of(const std::exception& error)
{
    const auto* failure = dynamic_cast<const Failure*>(&error);
    return failure ? failure->status() : Status::failed;
}

// Passes on the result of a system call, unless it is a failure.
template <typename Result>
Result check_system(Result result, std::string_view action)
{
    if (result < 0) {
        const char* cause = std::strerror(errno);
        throw Failure("cannot " + std::string(action) + ": " + cause);
    }
    return result;
}

} // namespace weft
