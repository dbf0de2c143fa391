// What an endpoint keeps from its connections to one peer, so that it can make the next.
#pragma once

#include <algorithm>

#include "base/os/clock.h"
#include "link/ip_socket.h"
#include "wire/outbox.h"
#include "wire/session_key.h"

namespace weft {

// The link that last failed with a peer, and why.
struct LinkFault {
    LinkId link{};
    std::string cause{};       // empty if nothing is held against it
    unsigned late_answers = 0; // of this side's to the peer's requests on it, in a row
    bool was_reported = false;
};

struct ResumeState {
    static constexpr std::size_t most_addresses = 64;

    // From a TCP connection whose other end has greeted. `target` is set if this side made it.
    void learn_addresses(const Greeting& greeting, const FarEnd& far_end,
                         std::optional<SocketAddress> target)
    {
        const std::vector<IpAddress> listed = greeting.addresses();
        const std::optional<IpAddress> origin = target ? target->ip : far_end.ip;
        if (!origin || (!target && greeting.port == 0))
            return;
        const bool is_listed = std::ranges::count(listed, origin->with_scope(0)) > 0;
        if (!target && !is_listed && is_first_address_sure)
            return;

        const LocalNetwork unknown;
        const LocalNetwork& here = far_end.seen_from ? *far_end.seen_from : unknown;
        const bool is_within_host = far_end.is_within_host || here.has(*origin);
        std::vector found{target.value_or(SocketAddress{*origin, greeting.port})};
        for (const IpAddress& ip : listed) {
            for (const IpAddress& way : here.ways_to(ip)) {
                // One that both hosts have, as on docker0, would lead to this one.
                if (way != *origin && (is_within_host || !here.has(way)) &&
                    found.size() < most_addresses)
                    found.push_back({way, greeting.port});
            }
        }
        found.shrink_to_fit();
        addresses = std::move(found);
        is_first_address_sure = target || is_listed;
    }

    void adopt(const Credential& latest) { earlier_credential = std::exchange(credential, latest); }

    // Follows each resumption, before the outbox is rewound to `position`. Returns for how long
    // connections have been made only to carry none of its bytes.
    Duration note_resumption(StreamPosition position, const Outbox& outbox, Instant now)
    {
        const bool is_in_place =
            std::exchange(stuck_at_, position) == position && outbox.sent() > position;
        stuck_connections_ = is_in_place ? stuck_connections_ + 1 : 0;
        if (stuck_connections_ <= 1)
            stuck_since_ = now;
        return is_stuck() ? now - stuck_since_ : Duration::zero();
    }

    // Whether that has happened too often to be bad luck.
    bool is_stuck() const { return stuck_connections_ >= 3; }

    // For resuming. If two first handshakes have crossed and both were cut short, each side holds
    // the other's as its earlier one.
    std::optional<Credential> credential;
    std::optional<Credential> earlier_credential;
    std::uint64_t own_serial = 0;   // of this side's last ResumePoint
    std::uint64_t peers_serial = 0; // of the one with which it last connected

    // Where it may listen: the one in use, and then the rest, best first. A link-local address is
    // here once for each interface that may lead to it.
    std::vector<SocketAddress> addresses;
    bool is_first_address_sure = false; // so that a refusal there means that it is gone
    // It was reached at an address that is not its own, so the kernel that acknowledges bytes may
    // be a proxy's.
    bool is_relayed = false;
    // All as of when the last connection broke.
    bool was_given_up = false;       // by this side, so the peer may be slow to notice
    bool had_data_in_flight = false; // of this endpoint's own operations
    Instant last_heard;              // from its kernel

    LinkFault fault;

private:
    StreamPosition stuck_at_ = 0;
    Instant stuck_since_;
    unsigned stuck_connections_ = 0;
};

} // namespace weft
