#include "cm/dialler.h"

namespace weft {

Instant Dialler::advance(Instant now)
{
    const auto is_over = [](const auto& entry) {
        return entry.second.is_over() || entry.first->has_ended();
    };
    std::erase_if(dials_, is_over);
    for (std::deque<PeerConnection*>& wanted = data_path_.wanted(); !wanted.empty();
         wanted.pop_front()) {
        if (PeerConnection* peer = wanted.front(); peer->is_wanted)
            dials_.try_emplace(peer, data_path_, identity_, settings_, *peer, now);
    }
    Instant next = never;
    for (auto& [peer, dial] : dials_)
        next = std::min(next, dial.advance(now));
    std::erase_if(dials_, is_over);
    return next;
}

const ConnectRace* Dialler::find(PeerConnection& peer) const
{
    const auto entry = dials_.find(&peer);
    return entry == dials_.end() ? nullptr : &entry->second;
}

} // namespace weft
