// An endpoint's outgoing connections that are under way: one Dial for each peer that needs one.
#pragma once

#include "api/dial.h"

namespace weft {

class Dialler {
public:
    Dialler(Transport& transport, const Identity& identity, const Settings& settings)
        : transport_(transport), identity_(identity), settings_(settings)
    {}

    // Returns when to call again.
    Instant advance(Instant now);

    // Null if the contact has none.
    const Dial* find(Contact& contact) const;
    // For a contact that has been reached another way.
    void cancel(Contact& contact) { dials_.erase(&contact); }

private:
    Transport& transport_;
    const Identity& identity_;
    const Settings& settings_;
    std::unordered_map<Contact*, Dial> dials_;
};

} // namespace weft
