#include "worker/oob_channel.h"

namespace weft {

OobChannel::OobChannel(Set& set, Peer& peer, std::unique_ptr<verbs::Connection> connection,
                       Poller<WatchedSocket>& control, Fd socket, Duration timeout,
                       std::function<void()> on_hangup)
    : ListHook{}, set_(set), peer_(peer),
      socket_(control, std::move(socket), EPOLLRDHUP, std::move(on_hangup)),
      keepalive_(socket_.fd(), timeout), is_local_(tcp::FarEnd::of(socket_.fd()).is_within_host),
      connection_(std::move(connection))
{
    set_.all.push_back(*this);
    set_.local_count += is_local_ ? 1 : 0;
}

OobChannel::~OobChannel()
{
    set_.all.remove(*this);
    set_.local_count -= is_local_ ? 1 : 0;
}

// Both make raw system calls, since the data path must reach no cancellation point.
void OobChannel::answer_goodbye() const
{
    const char answer = 0;
    syscall(SYS_sendto, socket_.fd(), &answer, sizeof answer, MSG_NOSIGNAL, 0L, 0L);
}

bool OobChannel::is_delivered() const
{
    char answer = 0;
    return connection_->is_delivered() ||
           syscall(SYS_recvfrom, socket_.fd(), &answer, sizeof answer, MSG_PEEK, 0L, 0L) > 0;
}

} // namespace weft
