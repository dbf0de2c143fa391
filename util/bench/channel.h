// The control channel between the controller and a worker, on this host or another.
//
//     controller        worker
//     Hello        ->   Ready       Over TCP only, answered by the server.
//     Ready        <-   Hello       From each rank of a job instead.
//     Setup        ->   Identity
//     Identity     ->   Ready       The partner's.
//     Extension    ->   Access      For each further endpoint that the run needs.
//     Access       ->   Ready       The partner's.
//     Turn         ->   Timing      Then Idle, once both have answered. Any number of times.
//     Quit         ->   Ready
//
// A Fault may take the place of any answer.
#pragma once

#include "backend.h"
#include "cli/failure.h"
#include "cli/socket.h"

#include <variant>

namespace weft::bench {

inline constexpr std::uint64_t protocol_version = 4;

// Tells the ranks of a job where to call.
inline constexpr const char* controller_variable = "WEFT_BENCH_CONDUCTOR";

struct Hello {
    std::uint64_t version = protocol_version;
    std::string providers;        // Of all contestants. Their settings never cross the network.
    std::uint64_t contestant = 0; // The one that this connection is for. From a job, the role.

    auto fields() { return std::tie(version, providers, contestant); }
};

struct Fault {
    Status status = Status::failed;
    std::string cause;

    auto fields() { return std::tie(status, cause); }
};

struct Ready {};
struct Idle {};
struct Quit {};

// A new message goes last, so that a run that does not use it works against an older server.
using Message =
    std::variant<Hello, Fault, Ready, Setup, Identity, Turn, Timing, Idle, Quit, Extension, Access>;

class Channel {
public:
    Channel(Socket socket, Duration timeout) : socket_(std::move(socket)), timeout_(timeout) {}

    void send(Message message) const;

    // Tells the other side why this one gives up, if it is still there to be told.
    void send_fault(const std::exception& error) const;

    // Throws on a Fault, on malformed input, and if the message is not whole within the timeout.
    [[nodiscard]] Message receive() const;

    template <typename Expected>
    Expected expect() const
    {
        return as<Expected>(receive());
    }

    template <typename Expected>
    static Expected as(const Message& message)
    {
        if (const auto* expected = std::get_if<Expected>(&message))
            return *expected;
        throw Failure("a control message came out of order");
    }

    [[nodiscard]] const Socket& socket() const { return socket_; }

private:
    Socket socket_;
    Duration timeout_;
};

} // namespace weft::bench
