// The proofs of a handshake: keyed BLAKE2b over both greetings, and so over both sides' nonces.
#pragma once

#include "wire/handshake.h"

namespace weft {

// What both sides must know, and neither sends.
using Credential = std::array<std::byte, 32>;

// For a first connection. `secret` is the passive side's, or zero if it was addressed by host and
// port.
Credential credential_of(const Secret& secret, std::string_view job_key);

// What a datagram shows in place of a proof.
enum class DatagramToken : std::uint64_t {};
DatagramToken token_of(const Credential& credential);

class SessionKey {
public:
    SessionKey(const Credential& credential, const Greeting& hello, const Greeting& challenge);

    // `message` is a proof or a welcome.
    Proof sign(HandshakeCode message, const ResumePoint& resume_point, const LinkOffer& offer = {},
               const PrivateData& private_data = {}, const page::Label& label = {}) const;
    bool verifies(const Proof& proof) const;
    // The sender's, if the proof verifies.
    page::Label label_in(const Proof& proof) const;

    // With which either side can reopen this connection, though only one had the other's name.
    Credential for_resuming() const;
    // For a link whose own connections have to show that they belong to this handshake.
    Credential link_token() const;

private:
    Credential key_;
};

} // namespace weft
