// A verbs connection: its queue pairs, the packets on them, and the socket on which they were
// agreed. That stays open and idle as an out-of-band channel, because a queue pair does not notice
// that its peer has ended, nor tell that from a broken network.
#pragma once

#include "link/verbs/one_sided/rdma_paths.h"
#include "link/verbs/wireup.h"

namespace weft::verbs {

class RcConnection final : public Connection {
public:
    // `polls` counts the link's.
    RcConnection(Link& link, EndpointMemory& memory, const std::uint32_t& polls,
                 ConnectParams& params);

    Written write(Outbox& outbox, bool is_awaited) override;
    bool should_batch(Queued op) override;
    void drain() override;
    void answer_goodbye(Bytes ack) override;
    // Unless the last write was awaited, this may stay false.
    bool is_delivered() const override;
    StreamPosition transmitted(const Outbox& outbox) override
    {
        return std::max(sender_.delivered(), outbox.released());
    }
    void finish(std::size_t) override { is_finished_ = true; }
    Keepalive* keepalive() override { return &keepalive_; }
    // The end of the peer breaks the queue pairs too, and is no fault of verbs.
    std::string fault() const override { return has_hung_up(oob_.fd()) ? "" : qps_.fault(); }
    DirectPath* direct_path() override { return &paths_; }
    BulkPath* bulk_path() override { return &paths_; }

private:
    bool progress();
    bool flush();
    bool handle_completions();
    void take_control(PacketKind kind, Bytes body);
    void report_end();
    void widen();

    Sink& sink_;
    const std::uint32_t& polls_;
    std::uint32_t burst_poll_ = 0;
    std::uint8_t burst_length_ = 0; // of the small frames since that poll
    bool is_finished_ = false;
    WatchedSocket oob_;
    Keepalive keepalive_;
    Wireup::Ptr wireup_;
    QueuePairSet& qps_;
    QueuePair* receiving_; // on which the next packet comes
    StreamPosition reported_delivered_ = 0;
    PacketSender sender_;
    RdmaPaths paths_;
};

} // namespace weft::verbs
