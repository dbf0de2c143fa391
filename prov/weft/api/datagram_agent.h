// A datagram endpoint's use of the UDP link: one message to a datagram, with no connection.
#pragma once

#include "api/alarm.h"
#include "api/directory.h"
#include "wire/datagram.h"

namespace weft {

class DatagramAgent {
public:
    DatagramAgent(Identity& identity, const Settings& settings, Engine& engine,
                  Directory& directory, Alarm& alarm, PublishedCounters& counters);

    // Returns 0 or a negative FI_E* value.
    int send(Contact& contact, const SendRequest& request);
    // Returns whether anything came.
    bool poll();
    int fd() const { return link_.fd(); }

private:
    bool find_way(Contact& contact) const;
    void take(Bytes datagram, const SocketAddress& source);
    // Empty if it is a message for this endpoint.
    std::string_view fault_of(const DatagramHeader& header, std::size_t size) const;
    Contact& sender_of(const DatagramHeader& header, const SocketAddress& source);
    void put_on_link(Contact& contact) const;

    const Identity& identity_;
    Engine& engine_;
    Directory& directory_;
    Alarm& alarm_;
    PublishedCounters& counters_;
    udp::Link link_;
    DatagramHeader own_header_; // as far as it is the same for every peer
    Pass pass_by_port_;
};

} // namespace weft
