// Nobody receives on a revoked communicator, so its long and synchronous sends would wait for ever.
// This takes their messages and drops them.
#pragma once

#include <array>
#include <memory>

#include "envelope.h"

namespace weft::ompi {

class Revocation {
public:
    Revocation();
    ~Revocation();

    // After a member has died, only the messages of collectives are of no use.
    void begin(Context context, bool is_of_collectives_only);

private:
    class Sink;
    std::array<std::unique_ptr<Sink>, 2> sinks_; // for negative tags, and for the program's
};

} // namespace weft::ompi
