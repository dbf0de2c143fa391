// The control path of one endpoint: it makes connections and, at close, sees them out.
#pragma once

#include "cm/acceptor.h"
#include "cm/dialler.h"

namespace weft {

class ConnectionManager {
public:
    ConnectionManager(DataPath& data_path, Identity& identity, const Settings& settings);

    // For a call that has come to a listener. serve() must follow.
    void let_in(IncomingConnection call) { acceptor_.let_in(std::move(call)); }

    void cancel_dial(PeerConnection& peer) { dialler_.cancel(peer); }

    // Handles the control sockets that are ready. Returns when to call again at the latest.
    Instant serve(Instant now);

    // Delivers what has been accepted and says goodbye to every peer. Nobody else may be using the
    // data path.
    void close();

private:
    Instant make_connections(Instant now);
    Instant watch_session(Instant now);
    Instant mourn(PeerConnection& peer, Instant now);
    bool see_out(PeerConnection& peer);
    void complain_about(PeerConnection& peer);

    DataPath& data_path_;
    Duration timeout_;
    Dialler dialler_;
    Acceptor acceptor_;
    Instant receives_fail_at_ = never;
};

} // namespace weft
