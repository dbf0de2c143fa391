// The shared-memory link. The handshake's socket carries the descriptors of the memory, and then
// stays open to wake a side that sleeps, and to report its death.
#pragma once

#include <list>

#include "link/link.h"
#include "link/shm/channel.h"

namespace weft::shm {

extern const LinkType link_type;

class Link final : public weft::Link {
public:
    explicit Link(const LinkContext& context) : weft::Link(link_type, context) {}

    ChannelSet& channels() { return channels_; } // which the poll set polls inline

    std::unique_ptr<Setup> offer(const LinkUser&, const Credential&) override;
    std::unique_ptr<Setup> answer(const LinkUser&, const Credential&, const LinkAddress&) override;
    std::unique_ptr<Connection> connect(ConnectParams params) override;

    void set_may_block(bool may_block) override { channels_.set_may_block(may_block); }
    void park_quiet() override { channels_.review(); }
    void await_input() override { channels_.await_input(); }
    int fd() const override { return channels_.fd(); }

private:
    class RingConnection;

    // A peer may still be reading from this side's pool when its connection goes. Then the channel
    // lingers, with those chunks, until that peer hangs up.
    struct Attachment {
        std::optional<WatchedSocket> socket;
        std::optional<Channel> channel;
        bool is_lingering = false;
    };

    ChannelSet channels_;
    std::list<Attachment> attachments_;
};

} // namespace weft::shm
