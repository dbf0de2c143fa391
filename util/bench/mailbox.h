// A turn's messages in one direction: their buffers, their contents and the checks on them.
#pragma once

#include "arena.h"
#include "transfer.h"
#include "turn.h"

namespace weft::bench {

// One slot for each message of a window. The slots share their buffers, as in the usual MPI
// benchmarks, unless every message has contents of its own.
class Mailbox {
public:
    // What one mailbox takes from the arena.
    static std::size_t memory_for(const Turn& turn);

protected:
    Mailbox(Arena& records, Arena& buffers, const Turn& turn, Role sender);

    // The contents of the message-th message.
    void write(const Transfer& slot, std::uint64_t message) const;
    void poison(const Transfer& slot, std::uint64_t message) const;
    void verify(const Transfer& slot, std::uint64_t message) const;

    std::span<Transfer> slots_;
    Buffers buffers_;

private:
    [[nodiscard]] std::uint64_t seed_of(std::uint64_t message, std::size_t part) const;

    const Arena& memory_; // Of the buffers.
    std::uint64_t seed_;
};

// A port is an Endpoint, or what stands for one in MPI.
template <typename Port>
class Outbox : Mailbox {
public:
    Outbox(Port& port, const Turn& turn, Role sender, Tag tag)
        : Mailbox(port.arena(), port.arena(), turn, sender), port_(port), tag_(tag)
    {
        write(slots_.front(), 0);
    }

    // First waits for the slot's previous message, if that is still in flight.
    void send(std::size_t slot = 0)
    {
        port_.await(slots_[slot]);
        if (buffers_ != Buffers::reused)
            write(slots_[slot], sent_++);
        port_.send(slots_[slot], tag_);
    }

    void finish()
    {
        for (Transfer& slot : slots_)
            port_.await(slot);
    }

private:
    Port& port_;
    Tag tag_;
    std::uint64_t sent_ = 0;
};

template <typename Port>
class Inbox : Mailbox {
public:
    Inbox(Port& port, const Turn& turn, Role sender, Tag tag)
        : Mailbox(port.arena(), port.arena(), turn, sender), port_(port), tag_(tag)
    {
        poison(slots_.front(), 0);
    }

    void post(std::size_t slot = 0)
    {
        if (buffers_ == Buffers::checked)
            poison(slots_[slot], posted_++);
        port_.receive(slots_[slot], tag_);
    }

    // Slots must be awaited in the order in which they were posted.
    void await(std::size_t slot = 0)
    {
        port_.await_received(slots_[slot]);
        if (buffers_ != Buffers::reused)
            verify(slots_[slot], received_++);
    }

    // Checks what the turn left in the shared buffers, now that the stopwatch has stopped.
    void finish() const
    {
        if (buffers_ == Buffers::reused)
            verify(slots_.front(), 0);
    }

private:
    Port& port_;
    Tag tag_;
    std::uint64_t posted_ = 0;
    std::uint64_t received_ = 0;
};

} // namespace weft::bench
