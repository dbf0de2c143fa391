#pragma once

#include "coll/messenger.h"

namespace weft::coll {

// Sends and receives that are in flight together. After wait(), it runs when the last has ended.
class Round : public Callback {
public:
    struct Message : CompletionHandler {
        explicit Message(Round& of) : round(of) {}
        virtual ~Message() = default;

        void on_outcome(const fi_cq_tagged_entry& entry, const Failure* failure) noexcept final
        {
            data = entry.data;
            size = entry.len + (failure ? failure->overflow : 0);
            round.on_message_end(*this, failure);
            round.retire(*this);
        }

        Round& round;
        Rank partner = 0;
        Peer* peer = nullptr; // while it is in flight
        // Of a message that has been received. The size includes what did not fit.
        std::uint64_t data = 0;
        std::size_t size = 0;
    };

protected:
    explicit Round(Messenger& messenger) : messenger_(messenger) {}
    ~Round() = default;

    bool is_idle() const { return in_flight_ == 0; }
    void wait()
    {
        is_waiting_ = !is_idle();
        if (!is_waiting_)
            messenger_.defer(*this);
    }

    // Calls `start`, which gives the message to the messenger. It may end before that returns.
    [[gnu::always_inline]] void post(Message& message, Rank partner, Peer& peer, auto start)
    {
        message.partner = partner;
        message.peer = &peer;
        ++in_flight_;
        try {
            start();
        } catch (...) {
            retire(message);
            throw;
        }
    }

    Messenger& messenger_;

private:
    // It is called in the middle of the engine's work. `failure` is null for a success.
    virtual void on_message_end(const Message& message, const Failure* failure) noexcept = 0;

    void retire(Message& message) noexcept
    {
        if (std::exchange(message.peer, nullptr) && --in_flight_ == 0 && is_waiting_)
            wait();
    }

    std::size_t in_flight_ = 0;
    bool is_waiting_ = false;
};

} // namespace weft::coll
