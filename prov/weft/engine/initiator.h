// The initiating half of RMA and atomics: writes each request whole, so that a peer carries them
// out in order, and completes it when the peer has done so.
#pragma once

#include "base/id_table.h"
#include "engine/reporter.h"

namespace weft {

class Initiator {
public:
    explicit Initiator(Agenda& agenda) : agenda_(agenda) {}

    void report_to(Reporter reporter) { reporter_ = reporter; }

    static bool has_room(const Peer& peer, const AccessRequest& request)
    {
        return peer.has_room() &&
               (request.flags & FI_READ
                    ? peer.awaited_cost + reply_cost(request.flags, request.size()) <= reply_window
                    : peer.update_count < most_updates);
    }

    // For a peer that has not ended, and has room.
    void start(Peer& peer, const AccessRequest& request);
    void fail(Peer& peer, const AccessRequest& request, int error, std::string_view cause) const;

    // ---- What peers send. Each throws an Error if the peer breaks the protocol.

    // Says where the frame's body goes. Then on_replied() follows the last byte of that.
    Access& on_reply(Peer& peer, const ReplyFrame& frame);
    void on_replied(Access& access);
    void on_denial(Peer& peer, const DenialFrame& frame);
    void on_acknowledged(Peer& peer, StreamPosition position);

    static void on_connected(Peer& peer);
    // Fails everything that is under way with the peer, with its error and cause.
    void on_lost(Peer& peer);

    std::size_t records_in_use() const { return accesses_.in_use(); }

private:
    Access& find(const Peer& peer, std::uint32_t id) const;
    void complete(Access& access);
    void destroy(Access& access);

    Reporter reporter_;
    Agenda& agenda_;
    Pool<Access> accesses_;
    IdTable<Access> ids_;
};

} // namespace weft
