// All that the engine knows of one other endpoint.
#pragma once

#include <string>

#include "base/counters.h"
#include "base/text.h"
#include "engine/budget.h"
#include "engine/operations.h"
#include "wire/link_traits.h"
#include "wire/outbox.h"

namespace weft {

enum class PeerState : std::uint8_t {
    unconnected, // sends are accepted and wait
    open,
    departed, // said goodbye
    failed,   // vanished, or broke the protocol
};

// Where the parser stands in the peer's stream.
struct Inbound {
    enum class Phase : std::uint8_t { between_frames, header, body, ignoring };

    Phase phase = Phase::between_frames;
    bool confirm_body = false;
    std::uint8_t header_filled = 0;
    std::uint32_t body_left = 0;
    StreamPosition processed = 0;
    StreamPosition report_at = UINT64_MAX; // when to let the peer release what it keeps
    Transfer* transfer = nullptr;          // that the body belongs to
    std::array<std::byte, largest_header> header{};
};

struct Peer : ListHook<> {
    Peer(Pool<Outbox::Block>& blocks, LinkCounters& no_link)
        : ListHook{}, counters(&no_link), outbox(blocks)
    {}

    bool has_ended() const { return state >= PeerState::departed; }
    bool has_undelivered() const { return outbox.unsent() > 0 || !offered.empty(); }
    std::uint64_t& count(Counter counter) const { return (*counters)[counter]; }

    // For people, as in "peer 3 (weft://...)".
    std::string label() const
    {
        return address == FI_ADDR_NOTAVAIL ? concat("peer ", name)
                                           : concat("peer ", address, " (", name, ")");
    }

    PeerState state = PeerState::unconnected;
    LinkCounters* counters;
    fi_addr_t reported_as = FI_ADDR_NOTAVAIL; // what completions give as the sender

    // Toward the peer.
    Outbox outbox;
    std::size_t credit = 0;
    List<Send> offered;
    List<Send> streaming;             // pulled, and being cut into chunks
    List<Send> awaiting_link;         // complete once sent
    List<Send> awaiting_peer;         // complete once acknowledged
    StreamPosition untracked_end = 0; // of the last message that has no Send
    bool said_closing = false;
    bool said_goodbye = false;

    // From the peer.
    Inbound inbound;
    Allowance allowance;
    std::size_t unreported_grant = 0;
    bool owes_status = false;
    std::size_t open_offers = 0;
    List<Transfer> transfers;

    LinkTraits link;
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    std::string name;
    int error = 0; // with `cause`: why operations on it fail
    std::string cause;
};

// The peers that need their link's attention: there is something to send, or they have ended.
class Agenda {
public:
    // For what can wait for the application's next call, and so perhaps travel with its reply.
    void add(Peer& peer)
    {
        if (!peers_.is_listed(peer))
            peers_.push_back(peer);
    }

    void add_urgent(Peer& peer)
    {
        add(peer);
        is_urgent_ = true;
    }

    void remove(Peer& peer)
    {
        if (peers_.is_listed(peer))
            peers_.remove(peer);
    }

    bool empty() const { return peers_.empty(); }
    bool is_urgent() const { return is_urgent_; }

    // `attend` may remove the peer that it is given.
    template <class Attend>
    void attend_to_all(Attend attend)
    {
        is_urgent_ = false;
        peers_.for_each(attend);
    }

private:
    List<Peer> peers_;
    bool is_urgent_ = false;
};

} // namespace weft
