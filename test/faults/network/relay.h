// A go-between on loopback that records connections, and resets them at a chosen byte.
#pragma once

#include "support/network.h"

#include <list>

namespace weft::test {

enum Direction : std::size_t { from_client, from_server };

struct Cut {
    Direction direction;
    std::size_t after; // How many bytes still get through that way.
};

class Relay final : public Polled {
public:
    // The nth connection suffers the nth cut, and any further ones none.
    explicit Relay(Name target, std::vector<Cut> cuts = {});

    // The target's name, but leading here.
    Name name() const { return with_port(target_, listener_.number()); }
    const BareListener& listener() const { return listener_; }

    std::size_t cuts_made() const { return cuts_made_; }
    const Bytes& recording(std::size_t connection, Direction direction) const
    {
        return recordings_.at(connection)[direction];
    }

    // Resets the open connections now.
    void cut();

    void poll() override;

private:
    struct RelayedConnection {
        RelayedConnection(const BareListener& listener, std::uint16_t port, std::size_t number)
            : ends{BareSocket{listener}, BareSocket{port}}, number{number}
        {}

        std::array<BareSocket, 2> ends; // By the direction that each is the source of.
        std::array<bool, 2> has_ended{};
        std::size_t number;
    };

    bool forward(RelayedConnection& call, Direction direction); // False once the call is over.
    void reset(const RelayedConnection& call);

    Name target_;
    std::vector<Cut> cuts_;
    std::size_t cuts_made_ = 0;
    BareListener listener_;
    std::list<RelayedConnection> calls_;
    std::deque<std::array<Bytes, 2>> recordings_;
};

} // namespace weft::test
