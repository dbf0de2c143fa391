// Who an endpoint is to its peers: its name, the keys that it answers to, and where it listens.
#pragma once

#include <memory>

#include "base/os/interfaces.h"
#include "base/process_label.h"
#include "link/link.h"

namespace weft {

struct ListeningSocket {
    SocketKind kind; // `none` for datagrams
    Fd socket;
};

// Copies share the sockets.
class Identity {
public:
    // `place` holds the addresses and the port that the application asked for, if any. `family` is
    // that of its socket addresses, or AF_UNSPEC if it uses weft's own names.
    Identity(const Settings& settings, const Name& place, int family, EndpointType type,
             bool listens = true);

    // The same endpoint, with none of its sockets.
    Identity as_context(ContextId context) const;

    const Name& name() const { return name_; }
    // As it was when the endpoint was opened.
    const LocalNetwork& network() const { return network_; }
    PeerKey id() const { return keys_.front(); }
    ContextId context() const { return context_; }
    EndpointType type() const { return type_; }
    const page::Label& label() const { return label_; }
    bool is_open() const { return is_open_; }
    bool has_key(PeerKey key) const;
    // Whether the greeting comes from this very context.
    bool has_sent(const Greeting& greeting) const
    {
        return greeting.sender == id() && greeting.sender_context == context_;
    }
    bool is_meant_by(const Greeting& hello, SocketKind socket) const;

    // With a nonce of its own.
    Greeting greeting(HandshakeCode code, PeerKey target, ContextId target_context) const;
    // For a first connection: what the sender of that hello must know, and what this endpoint knows
    // of that name.
    Credential credential_asked_of(const Greeting& hello) const;

    Credential credential_toward(const Name& name) const;

    // For settings that no longer have such a link. The name stays.
    void give_up_local_links(const Settings& settings);

    std::vector<ListeningSocket> take_listeners() { return std::move(sockets_->listeners); }

private:
    struct Sockets {
        std::vector<ListeningSocket> listeners;
        std::vector<Fd> reserved_port;
    };

    void take_port(const Settings& settings, const Name& place, int family);

    Name name_;
    std::vector<IpAddress> all_addresses_; // if the name has no room for them
    LocalNetwork network_;
    bool is_open_; // to anyone who has its host and port
    std::string job_key_;
    std::uint8_t greeting_flags_;
    LinkMask links_;
    std::vector<PeerKey> keys_;
    EndpointType type_;
    ContextId context_ = 0;
    page::Label label_ = label_of_this_process();
    std::shared_ptr<Sockets> sockets_ = std::make_shared<Sockets>();
};

} // namespace weft
