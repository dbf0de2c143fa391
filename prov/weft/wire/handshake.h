// What two endpoints exchange on a new connection before their streams start: the dialler's hello,
// then the answer. Both are a Greeting.
#pragma once

#include "wire/frame.h"
#include "wire/name.h"

namespace weft {

enum class Verdict : std::uint8_t {
    hello,
    welcome,
    wrong_version,
    wrong_endpoint,
    already_connected,
};

// Why a dialler was turned away.
std::string_view describe(Verdict refusal);

struct Greeting {
    // The same in every wire version, so that a mismatch can be named.
    struct Preamble {
        std::array<char, 4> magic{'w', 'e', 'f', 't'};
        std::uint16_t version = wire_version;
        Verdict verdict = Verdict::hello;
        std::uint8_t reserved = 0;
    };

    static constexpr std::uint8_t target_is_address = 1 << 0;
    // Where the sender is open to anyone who has its port: at the addresses in `host`; at the
    // loopback addresses too; at any address of its host.
    static constexpr std::uint8_t sender_is_open = 1 << 1;
    static constexpr std::uint8_t open_on_loopback = 1 << 2;
    static constexpr std::uint8_t open_everywhere = 1 << 3;

    Preamble preamble;
    PeerKey sender{};
    PeerKey target{};
    StreamPosition resume_at = 0; // how much of the other side's stream has been processed
    std::uint16_t port = 0;
    std::uint8_t flags = 0;
    Host host;
};
static_assert(sizeof(Greeting) == 80 && Packed<Greeting>);

// The keys by which an address vector might know the sender, its id first. `origin` is where its
// connection comes from, if by TCP.
std::vector<PeerKey> keys_of(const Greeting& greeting, std::optional<IpAddress> origin,
                             bool is_local);

enum class GreetingState { incomplete, complete, not_weft, other_version };

// Judges the bytes that have arrived so far, as early as they allow.
GreetingState examine_greeting(Bytes arrived);

} // namespace weft
