// Who an endpoint is to its peers: its name, the keys that it answers to, and where it listens.
#pragma once

#include "base/fd.h"
#include "base/settings.h"
#include "wire/pact.h"

namespace weft {

struct Listener {
    LinkKind link;
    Fd socket;
};

class Identity {
public:
    // `place` holds the addresses and the port that the application asked for, if any. `family` is
    // that of its socket addresses, or AF_UNSPEC if it uses weft's own names.
    Identity(const Settings& settings, const Name& place, int family);

    const Name& name() const { return name_; }
    PeerKey id() const { return keys_.front(); }
    bool has_key(PeerKey key) const;
    bool is_meant_by(const Greeting& hello, LinkKind link) const;

    // With a nonce of its own.
    Greeting greeting(Verdict verdict, PeerKey target) const;
    // For a first connection: what the sender of that hello must know, and what this endpoint knows
    // of that name.
    Credential credential_asked_of(const Greeting& hello) const;
    Credential credential_toward(const Name& name) const;

    std::vector<Listener> take_listeners() { return std::move(listeners_); }

private:
    void take_port(const Settings& settings, const Name& place, int family);

    Name name_;
    bool is_open_; // to anyone who has its host and port
    std::string job_key_;
    std::uint8_t greeting_flags_;
    std::vector<PeerKey> keys_;
    std::vector<Listener> listeners_;
    std::vector<Fd> reserved_port_;
};

} // namespace weft
