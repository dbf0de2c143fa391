// Flow control for the packets of one queue pair: a sender has one credit for each receive buffer
// that awaits it. Every packet takes a credit, and may bring some for the opposite direction.
//
// The last credit is kept for a packet that brings some, so the two sides never both run dry.
#pragma once

#include <algorithm>
#include <utility>

#include "link/verbs/packets.h"

namespace weft::verbs {

class Credits {
public:
    // Under this, two sides would answer each other's updates for ever.
    static constexpr std::uint32_t smallest_window = 4;
    static constexpr std::uint32_t largest_window = 64;

    // The peer starts with `window` credits.
    explicit Credits(std::uint32_t window) : window_(window), peers_(window) {}

    std::uint32_t window() const { return window_; }
    // Throws if that is not a valid first window.
    void start_with(std::uint32_t credits)
    {
        if (credits < smallest_window || credits > largest_window)
            throw Error(EPROTO, "it starts with ", credits, " credits");
        own_ = credits;
    }

    // ---- Sending.

    bool may_send() const { return own_ > 1 || (own_ == 1 && owed() > 0); }
    // Whether the peer needs a packet, even if there is nothing else to say.
    bool owes_update() const
    {
        return peers_ <= std::max(window_ / 4, smallest_window / 2) && owed() > 0 && own_ > 0;
    }
    // There must be a posted buffer for each that the header will bring.
    std::uint32_t owed() const { return window_ - peers_ - unread_; }

    PacketHeader spend(PacketKind kind)
    {
        const auto granted = static_cast<std::uint16_t>(owed());
        peers_ += granted;
        return {kind, --own_ <= 1, granted};
    }

    // ---- Receiving.

    // Returns false if the peer has broken the rules.
    [[nodiscard]] bool try_admit(PacketHeader header)
    {
        if (peers_ == 0 || own_ + header.credits > largest_window)
            return false;
        --peers_;
        ++unread_;
        own_ += header.credits;
        is_peer_starved_ |= header.is_starved != 0;
        return true;
    }
    // The buffer of such a packet is free again.
    void on_read() { --unread_; }

    bool has_demand() const { return is_peer_starved_; }
    // How many more the peer could use, if it has run out since the last call.
    std::uint32_t take_demand()
    {
        return std::exchange(is_peer_starved_, false) ? std::min(window_, largest_window - window_)
                                                      : 0;
    }
    void widen(std::uint32_t more) { window_ += more; }

private:
    std::uint32_t window_;
    std::uint32_t peers_; // with those that it has spent on packets that are yet to arrive
    std::uint32_t unread_ = 0;
    std::uint32_t own_ = 0;
    bool is_peer_starved_ = false;
};

} // namespace weft::verbs
