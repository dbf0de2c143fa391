// Where receives and messages wait for each other. Several receivers may share one.
#pragma once

#include <unordered_map>

#include "engine/msg/matcher.h"

namespace weft {

// A program that peeks in a loop waits as surely as one that has posted a receive.
struct MissedPeeks {
    std::uint64_t count = 0;
    Pattern last{}; // whose source may be gone
};

struct ReceiveQueue {
    explicit ReceiveQueue(std::uint64_t seed) : tagged(seed), untagged(seed) {}

    Matcher& matcher_for(std::uint64_t flags) { return flags & FI_TAGGED ? tagged : untagged; }

    // `visit` may remove from its matcher what it is given.
    void for_each_posted(auto visit) const
    {
        tagged.for_each_receive(visit);
        untagged.for_each_receive(visit);
    }
    void for_each_message(auto visit) const
    {
        tagged.messages().for_each(visit);
        untagged.messages().for_each(visit);
        for (const auto& [context, message] : claimed)
            visit(*message);
    }

    Pool<Receive> receives;
    Matcher tagged;
    Matcher untagged;
    std::unordered_map<const void*, Message*> claimed;
    MissedPeeks missed_peeks;
};

} // namespace weft
