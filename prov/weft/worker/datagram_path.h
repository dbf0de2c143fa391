// A datagram endpoint's use of the UDP link: one message to a datagram, with no connection.
#pragma once

#include "cm/endpoint_peers.h"
#include "wire/datagram.h"

namespace weft {

class DatagramPath {
public:
    explicit DatagramPath(EndpointPeers& owner);

    // Returns 0 or a negative FI_E* value.
    int send(PeerConnection& peer, const SendRequest& request);
    // Returns whether anything came.
    bool poll();
    int fd() const { return link_.fd(); }

private:
    bool find_route(PeerConnection& peer) const;
    void take(Bytes datagram, const SocketAddress& source);
    // Empty if it is a message for this endpoint.
    std::string_view fault_of(const DatagramHeader& header, std::size_t size) const;
    PeerConnection& sender_of(const DatagramHeader& header, const SocketAddress& source);
    void put_on_link(PeerConnection& peer) const;

    EndpointPeers& owner_;
    const Identity& identity_;
    Engine& engine_;
    PeerTable& peer_table_;
    PublishedCounters& counters_;
    udp::Sockets link_;
    DatagramHeader own_header_; // as far as it is the same for every peer
    DatagramToken token_by_port_;
};

} // namespace weft
