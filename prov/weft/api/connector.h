// The control path of one endpoint: it makes connections and, at close, sees them out.
#pragma once

#include "api/answerer.h"
#include "api/dialler.h"

namespace weft {

class Connector {
public:
    Connector(Transport& transport, Identity& identity, const Settings& settings);

    // For a call that has come to a reception. serve() must follow.
    void let_in(Call call) { answerer_.let_in(std::move(call)); }

    void cancel_dial(Contact& contact) { dialler_.cancel(contact); }

    // Handles the control sockets that are ready. Returns when to call again at the latest.
    Instant serve(Instant now);

    // Delivers what has been accepted and says goodbye to every peer. Nobody else may be using the
    // transport.
    void close();

private:
    Instant make_connections(Instant now);
    Instant watch_session(Instant now);
    Instant mourn(Contact& peer, Instant now);
    bool see_out(Contact& contact);
    void complain_about(Contact& contact);

    Transport& transport_;
    Duration timeout_;
    Dialler dialler_;
    Answerer answerer_;
    Instant receives_fail_at_ = never;
};

} // namespace weft
