// What an endpoint keeps from its connections to one peer, so that it can make the next.
#pragma once

#include "base/os/clock.h"
#include "link/tcp_socket.h"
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
    // From a TCP connection whose other end has greeted. `target` is set if this side made it.
    void learn_addresses(const Greeting& greeting, const FarEnd& far_end,
                         std::optional<SocketAddress> target);

    void adopt(const Credential& latest) { earlier_credential = std::exchange(credential, latest); }

    // Follows each resumption, before the outbox is rewound to `position`. Returns for how long
    // connections have been made only to carry none of its bytes.
    Duration note_resumption(StreamPosition position, const Outbox& outbox, Instant now);

    // Whether that has happened too often to be bad luck.
    bool is_stuck() const { return stuck_connections_ >= 3; }

    // For resuming. If two first handshakes have crossed and both were cut short, each side holds
    // the other's as its earlier one.
    std::optional<Credential> credential;
    std::optional<Credential> earlier_credential;
    std::uint64_t own_serial = 0;   // of this side's last ResumePoint
    std::uint64_t peers_serial = 0; // of the one with which it last connected

    std::vector<SocketAddress> addresses; // where it may listen, best first
    bool is_first_address_sure = false;   // so that a refusal there means that it is gone
    // It was reached at an address that is not its own, so the kernel that acknowledges bytes may
    // be a proxy's.
    bool is_relayed = false;
    Instant last_heard; // from its kernel, when the last connection broke

    LinkFault fault;

private:
    StreamPosition stuck_at_ = 0;
    Instant stuck_since_;
    unsigned stuck_connections_ = 0;
};

} // namespace weft
