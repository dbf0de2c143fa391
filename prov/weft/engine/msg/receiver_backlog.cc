// What the receiver knows of the application's needs, for the senders that it holds back.
#include "engine/msg/receiver.h"

namespace weft {
namespace {

// Whom the application is listening for.
struct Sought {
    void add(const Pattern& pattern, std::uint64_t flags)
    {
        if (pattern.source)
            sources.insert(pattern.source);
        else
            kinds |= flags & message_kinds;
    }

    bool empty() const { return sources.empty() && kinds == 0; }
    // A standing receive for another kind of message, as MPICH keeps, says nothing of this sender.
    bool includes(const Peer& peer) const
    {
        return sources.contains(peer.origin) || sources.contains(&peer) ||
               (kinds & peer.receiver.backlog.newest_kind);
    }

    std::unordered_set<const Peer*> sources;
    std::uint64_t kinds = 0; // that any sender may send
};

} // namespace

void Receiver::review_backlog(const Activity& activity)
{
    Sought sought;
    if (activity.is_polling || activity.has_automatic_progress) {
        const auto add = [&](const Receive& receive) {
            sought.add(receive.pattern, receive.flags);
        };
        queue_->for_each_posted(add);
        collective_matcher_.for_each_receive(add);
    }
    if (const MissedPeeks& missed = queue_->missed_peeks;
        std::exchange(missed_peeks_seen_, missed.count) != missed.count)
        sought.add(missed.last, FI_TAGGED);

    // An application that waits for a peer which is not held back may well be waiting for that
    // alone, and keep its other receives posted all the time.
    std::unordered_set<const Peer*> others = sought.sources;
    backlog_.held().for_each([&](const Peer& peer) {
        others.erase(&peer);
        others.erase(peer.origin);
    });

    backlog_.review(completions(), activity.is_polling, [&](const Peer& peer) {
        using enum Backlog::Need;
        if (!activity.is_polling)
            return sought.includes(peer) ? possible : none;
        // Two that hold each other back must both go on.
        if (is_closed_ || (sought.includes(peer) && others.empty()) || !peer.window.is_open())
            return likely;
        return !sought.empty() || activity.may_wait_otherwise ? possible : none;
    });
}

void Receiver::return_memory() noexcept
{
    try {
        messages_.trim();
        for (Matcher* matcher : {&queue_->tagged, &queue_->untagged})
            matcher->trim();
    } catch (const std::bad_alloc&) { // It is kept for the next backlog.
    }
    heap_usage_.trim();
}

} // namespace weft
