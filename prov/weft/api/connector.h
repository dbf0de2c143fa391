// The control path of one endpoint: it makes connections and, at close, sees them out.
#pragma once

#include "api/answerer.h"

namespace weft {

class Connector {
public:
    Connector(Transport& transport, Identity& identity, const Settings& settings)
        : transport_(transport), timeout_(settings.timeout),
          dialler_(transport, identity, settings),
          answerer_(transport, identity, dialler_, settings.timeout)
    {}

    // Handles the control sockets that are ready. Returns when to call again at the latest.
    Instant serve(Instant now);

    // Delivers what has been accepted and says goodbye to every peer. Nobody else may be using the
    // transport.
    void close();

private:
    Instant make_connections(Instant now);
    bool see_out(Contact& contact);
    void complain_about(Contact& contact);

    Transport& transport_;
    Duration timeout_;
    Dialler dialler_;
    Answerer answerer_;
};

} // namespace weft
