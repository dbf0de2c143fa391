// A turn's messages in one direction: their buffers, their contents and the checks on them.
#pragma once

#include "endpoint.h"

namespace weft::bench {

// One slot for each message of a window. The slots share their buffers, as in the usual MPI
// benchmarks, unless every message is to be checked.
class Mailbox {
public:
    // What one mailbox takes from the arena.
    static std::size_t memory_for(const Turn& turn);

protected:
    Mailbox(Endpoint& endpoint, Arena& buffers, const Turn& turn, Role sender);

    // The contents of the message-th message.
    void write(const Transfer& slot, std::uint64_t message) const;
    void spoil(const Transfer& slot, std::uint64_t message) const;
    void verify(const Transfer& slot, std::uint64_t message) const;

    Endpoint& endpoint_;
    std::span<Transfer> slots_;
    bool check_all_;

private:
    [[nodiscard]] std::uint64_t seed_of(std::uint64_t message, std::size_t part) const;

    std::uint64_t seed_;
};

class Outbox : Mailbox {
public:
    Outbox(Endpoint& endpoint, const Turn& turn, Role sender, Tag tag)
        : Mailbox(endpoint, endpoint.arena(), turn, sender), tag_(tag)
    {
        write(slots_.front(), 0);
    }

    // First waits for the slot's previous message, if that is still in flight.
    void send(std::size_t slot = 0)
    {
        endpoint_.await(slots_[slot]);
        if (check_all_)
            write(slots_[slot], sent_++);
        endpoint_.send(slots_[slot], tag_);
    }

    void finish()
    {
        for (const Transfer& slot : slots_)
            endpoint_.await(slot);
    }

private:
    Tag tag_;
    std::uint64_t sent_ = 0;
};

class Inbox : Mailbox {
public:
    Inbox(Endpoint& endpoint, const Turn& turn, Role sender, Tag tag)
        : Mailbox(endpoint, endpoint.arena(), turn, sender), tag_(tag)
    {
        spoil(slots_.front(), 0);
    }

    void post(std::size_t slot = 0)
    {
        if (check_all_)
            spoil(slots_[slot], posted_++);
        endpoint_.receive(slots_[slot], tag_);
    }

    // Slots must be awaited in the order in which they were posted.
    void await(std::size_t slot = 0)
    {
        endpoint_.await_received(slots_[slot]);
        if (check_all_)
            verify(slots_[slot], received_++);
    }

    // Checks what the turn left in the shared buffers, now that the stopwatch has stopped.
    void finish() const
    {
        if (!check_all_)
            verify(slots_.front(), 0);
    }

private:
    Tag tag_;
    std::uint64_t posted_ = 0;
    std::uint64_t received_ = 0;
};

} // namespace weft::bench
