// An endpoint's outgoing connections that are under way: one ConnectRace for each peer that needs
// one.
#pragma once

#include "cm/connect_race.h"

namespace weft {

class Dialler {
public:
    Dialler(DataPath& data_path, const Identity& identity, const Settings& settings)
        : data_path_(data_path), identity_(identity), settings_(settings)
    {}

    // Returns when to call again.
    Instant advance(Instant now);

    // Null if the peer has none.
    const ConnectRace* find(PeerConnection& peer) const;
    // For a peer that has been reached another way.
    void cancel(PeerConnection& peer) { dials_.erase(&peer); }

private:
    DataPath& data_path_;
    const Identity& identity_;
    const Settings& settings_;
    std::unordered_map<PeerConnection*, ConnectRace> dials_;
};

} // namespace weft
