// An incoming connection to an enabled endpoint, until the end of its handshake.
#pragma once

#include "cm/connect_race.h"
#include "cm/passive_handshake.h"

namespace weft {

// One that is proven and not finished is waiting for its link, or for the outcome of this side's
// own attempt to connect.
class IncomingHandshake final : public PassiveHandshake {
public:
    IncomingHandshake(EndpointPeers& endpoint, ConnectRaces& races, IncomingConnection incoming,
                      std::function<void()> on_ready)
        : PassiveHandshake(endpoint.links().control(), endpoint.config().identity,
                           std::move(incoming), std::move(on_ready)),
          endpoint_(endpoint), races_(races)
    {}

private:
    bool proceed() override;
    const ResumePoint& resume_point() const { return incoming_.proof->resume_point; }
    PeerConnection* find_sender() const;
    std::uint64_t latest_ended() const;
    void take_proof();
    bool is_overtaken(const PeerConnection& peer) const;
    void join();
    bool decide();
    bool try_welcome(PeerConnection& peer);
    bool is_link_ready(PeerConnection& peer);
    void welcome(PeerConnection& peer);

    EndpointPeers& endpoint_;
    ConnectRaces& races_;
    std::uint64_t ended_before_ = 0; // latest_ended() at the time of the challenge
    std::optional<LinkChoice> link_;
};

} // namespace weft
