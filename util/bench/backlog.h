// Entries that sit in both sides' matching queues during a turn, and match none of its messages.
#pragma once

#include "endpoint.h"

namespace weft::bench {

class Backlog {
public:
    static std::size_t memory_for(const Turn& turn);

    // Fills the queues, and returns once the partner has too. Uses the tags from `first_tag` up.
    Backlog(Endpoint& endpoint, const Turn& turn, Tag first_tag);

    // Empties the queues by matching each entry, which also proves that they were there.
    void drain();

private:
    void post_receives();
    void send_messages();
    void await_partner();

    // The entries have the indices below `depth_`, and the handshake the next.
    void send(std::size_t index);
    [[nodiscard]] Transfer& poisoned(std::size_t index);
    void await_and_verify(std::size_t index);

    Endpoint& endpoint_;
    Queue queue_;
    std::size_t depth_;
    std::uint64_t seed_;
    Tag first_tag_;
    std::span<Transfer> receives_;
    Transfer* outgoing_;
};

} // namespace weft::bench
