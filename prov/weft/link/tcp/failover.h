// Finds out whether a connection that has stalled should be given up.
//
// It should if the peer can be reached some other way. If not, the network may come back, and then
// the old sockets still have what a peer sent before it exited.
#pragma once

#include "link/link.h"

namespace weft::tcp {

class Failover : NonMovable {
public:
    // `on_way_out` is told when some address has answered.
    Failover(Connection& connection, std::function<void()> on_way_out)
        : connection_(connection), on_way_out_(std::move(on_way_out))
    {}

    bool has_way_out() const { return has_way_out_; }

    // Tries each address, unless it has just done so.
    void probe(std::span<const SocketAddress> addresses, Duration round_trip, Instant now)
    {
        if (now < next_round_)
            return;
        next_round_ = now + std::chrono::seconds{1} + 4 * round_trip;
        probes_.clear();
        for (const SocketAddress& address : addresses) {
            try {
                probes_.push_back(connection_.link().sink().start_join(
                    connection_.peer(), address, {JoinTicket::Use::probe},
                    [this](const Fd& socket, std::string_view) {
                        has_way_out_ |= static_cast<bool>(socket);
                        if (socket)
                            on_way_out_();
                    }));
            } catch (const Error&) { // There is no route to it, for now.
            }
        }
    }

private:
    Connection& connection_;
    std::function<void()> on_way_out_;
    std::vector<std::unique_ptr<Join>> probes_;
    Instant next_round_;
    bool has_way_out_ = false;
};

} // namespace weft::tcp
