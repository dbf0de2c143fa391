// What two endpoints exchange on a new connection before their streams start or resume:
//
//     active side            passive side
//     hello (Greeting)   ->
//                        <-  challenge (Greeting)
//     proof (Proof)      ->
//                        <-  welcome (Proof)
//
// The active side proves itself first, so that a stranger gets nothing to guess a key against. In
// place of either of its messages the passive side may refuse, with a Preamble alone.
#pragma once

#include "base/counters.h"
#include "wire/frame.h"
#include "wire/name.h"

namespace weft {

enum class HandshakeCode : std::uint8_t {
    hello,
    welcome,
    // Refusals. The first has this number in every wire version.
    wrong_version,
    wrong_endpoint,
    already_connected,
    not_admitted,
    given_up,
    exhausted,

    challenge,
    proof,
    no_link,
    unanswered,
    wrong_type,
    no_context,
    busy,
};

// The same in every wire version, so that a mismatch can be named.
struct Preamble {
    std::array<char, 4> magic{'w', 'e', 'f', 't'};
    std::uint16_t version = wire_version;
    HandshakeCode code = HandshakeCode::hello;
    std::uint8_t reserved = 0;
};

// Which of an endpoint's contexts a stream belongs to. An ordinary endpoint has only context 0. The
// receive contexts of a scalable one have their index, and so have transmit contexts that work
// with them as one.
using ContextId = std::uint16_t;
inline constexpr ContextId most_contexts = 256;
// Added to the index of a transmit context that stands alone.
inline constexpr ContextId transmits_only = 1 << 15;

enum class EndpointType : std::uint8_t { reliable, connected, datagram };

// Those of a host's addresses that its name has no room for, best first.
struct MoreAddresses {
    static constexpr std::size_t most = 24;

    // Of those that an endpoint listens on, the ones that `named` lacks, but not loopback.
    static MoreAddresses beside(const Host& named, std::span<const IpAddress> best_first);

    std::array<std::array<std::byte, 16>, most> addresses{}; // IPv4 in its mapped form
    std::uint8_t count = 0;
    std::array<std::uint8_t, 7> reserved{};
};

struct Greeting {
    static constexpr std::uint8_t target_is_address = 1 << 0;
    // Where the sender is open to anyone who has its port: at the addresses that it lists; at the
    // loopback addresses too; at any address of its host.
    static constexpr std::uint8_t sender_is_open = 1 << 1;
    static constexpr std::uint8_t open_on_loopback = 1 << 2;
    static constexpr std::uint8_t open_everywhere = 1 << 3;
    static constexpr std::uint8_t resumes = 1 << 4; // the streams of an earlier connection
    static constexpr std::uint8_t has_job_key = 1 << 5;
    // With `resumes`: the socket is to join that connection, and not to replace it.
    static constexpr std::uint8_t joins = 1 << 6;

    // Those of `host`, and then `more`.
    std::vector<IpAddress> addresses() const;

    Preamble preamble;
    PeerKey sender{};
    PeerKey target{};
    Secret nonce{};
    std::uint16_t port = 0;
    std::uint8_t flags = 0;
    Host host; // as in the sender's name
    ContextId sender_context = 0;
    ContextId target_context = 0;
    EndpointType type = EndpointType::reliable;
    LinkMask links = 0; // that the sender can use
    std::array<std::uint8_t, 2> reserved{};
    MoreAddresses more{};
};
// Like a proof, it fits the 576 bytes that any path carries, so a wrong MTU can be told from a dead
// route.
static_assert(sizeof(Greeting) == 472 && Packed<Greeting>);

// Where one side stands. It reads no more from any earlier connection.
struct ResumePoint {
    StreamPosition processed = 0; // of the other side's stream
    std::uint64_t serial = 0;     // higher each time, so that one that was overtaken can be told
};

// What the applications of two connected endpoints tell each other as they connect.
struct PrivateData {
    static constexpr std::size_t longest = 256;

    Bytes data() const { return std::span{bytes}.first(std::min<std::size_t>(size, longest)); }

    std::uint32_t size = 0;
    std::uint32_t rejects = 0; // in a welcome, which is then none
    std::array<std::byte, longest> bytes{};
};

// What a link needs to know of the other side, in a form of its own.
using LinkAddress = std::array<std::byte, 80>;

// A proof offers a link. A welcome confirms it, or names one that needs no offer.
struct LinkOffer {
    LinkId link{};
    std::array<std::uint8_t, 3> reserved{};
    std::uint32_t wake_socket = 0; // the sender's, as link/wake_socket.h has it
    LinkAddress address{};
};

struct Proof {
    Preamble preamble;
    ResumePoint resume_point;
    LinkOffer offer{};
    PrivateData private_data{};
    // The sender's rank and host name, encrypted: the active side does not yet know who reads them.
    std::array<std::byte, sizeof(page::Label)> sealed_label{};
    std::array<std::byte, 32> signature{};
};
static_assert(sizeof(Proof) == 480 && Packed<Proof>);

// Of a hello, a challenge, a proof or a welcome.
constexpr std::size_t size_of(HandshakeCode message)
{
    return message == HandshakeCode::hello || message == HandshakeCode::challenge ? sizeof(Greeting)
                                                                                  : sizeof(Proof);
}

// The keys by which an address vector might know the sender, its id first. `origin` is where its
// connection comes from, if by TCP.
std::vector<PeerKey> keys_of(const Greeting& greeting, std::optional<IpAddress> origin,
                             bool is_local);

// A name for the sender that an address vector can take. If the sender is closed to strangers, that
// name leads only to a connection that exists.
Name name_of_sender(const Greeting& greeting);

// Whether the bytes that have arrived so far are all of the `expected` message. As soon as they
// allow, throws an Error that says what they are instead. Its code is
//
//     EPROTONOSUPPORT  for another wire version,
//     ECONNREFUSED     if the endpoint or context that was meant is not there,
//     EAGAIN           for a refusal that may not last,
//     ETIME            if its requests on the offered link have had no answer,
//     ENOLINK          if no link that both allow works,
//     EACCES           for a refused proof, and otherwise EPROTO.
bool is_complete(Bytes arrived, HandshakeCode expected);

[[noreturn]] void throw_refusal(HandshakeCode refusal);

} // namespace weft
