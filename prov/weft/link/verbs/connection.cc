#include "link/verbs/connection.h"

#include "link/ip_socket.h"

namespace weft::verbs {
namespace {

// It makes raw system calls, since the data path must reach no cancellation point.
class VerbsConnection final : public Connection {
public:
    VerbsConnection(Link& link, Agreement& agreed)
        : Connection(link, agreed.peer, FarEnd::of(agreed.socket.get()).is_within_host),
          oob_(link.control(), std::move(agreed.socket), EPOLLRDHUP,
               [&sink = link.sink(), &peer = agreed.peer] {
                   sink.interrupt(peer, "its connection was closed", Clock::now());
               }),
          keepalive_(oob_.fd(), agreed.user.settings.timeout),
          rc_(std::move(static_cast<QueuePairSetup&>(agreed.setup).rc))
    {
        rc_->start(agreed.peer, std::bit_cast<Rails>(agreed.address));
    }

    Written write(Outbox& outbox, bool is_awaited) override
    {
        std::array<iovec, 64> storage;
        const BufferView bytes = gather(outbox, storage);
        return {bytes.size, rc_->write(bytes, is_awaited)};
    }
    // A post to an adapter costs too little to wait for more unless that is promised.
    bool should_batch(std::size_t, std::size_t unsent, bool has_fi_more) override
    {
        return has_fi_more && unsent < traits.copy_max;
    }
    void drain() override { rc_->drain(); }

    // The adapter's own acknowledgement may be lost with the queue pair.
    void answer_goodbye(Bytes) override
    {
        const char answer = 0;
        syscall(SYS_sendto, oob_.fd(), &answer, sizeof answer, MSG_NOSIGNAL, 0L, 0L);
    }
    bool is_delivered() const override
    {
        char answer = 0;
        return rc_->is_delivered() ||
               syscall(SYS_recvfrom, oob_.fd(), &answer, sizeof answer, MSG_PEEK, 0L, 0L) > 0;
    }
    StreamPosition transmitted(const Outbox& outbox) const override
    {
        return rc_->is_delivered() ? outbox.sent() : outbox.released();
    }

    Keepalive* keepalive() override { return &keepalive_; }
    // The end of the peer breaks the queue pairs too, and is no fault of verbs.
    std::string fault() const override { return has_hung_up(oob_.fd()) ? "" : rc_->fault(); }
    DirectPath* direct_path() override { return rc_.get(); }
    void await_landing() override { rc_->await_landing(); }

private:
    WatchedSocket oob_;
    Keepalive keepalive_;
    std::unique_ptr<RcConnection> rc_;
};

} // namespace

bool QueuePairSetup::is_ready(Instant now)
{
    if (!rc->is_settled(now))
        return false;
    if (rc->rails() == Rails{})
        throw Error(rc->has_gone_unanswered() ? ETIME : ENOLINK, rc->fault());
    return true;
}

std::unique_ptr<Connection> make_connection(Link& link, Agreement agreement)
{
    return std::make_unique<VerbsConnection>(link, agreement);
}

} // namespace weft::verbs
