#include "cm/listener.h"

#include <poll.h>

#include "base/os/progress_lock.h"

namespace weft {

class Listener::Dispatch final : public PassiveHandshake {
public:
    Dispatch(Listener& listener, const Identity& identity, IncomingConnection incoming,
             std::function<void()> on_ready)
        : PassiveHandshake(listener.sockets_, identity, std::move(incoming), std::move(on_ready)),
          listener_(listener)
    {}

private:
    bool proceed() override
    {
        return identity_.type() == EndpointType::connected ? take_request() : find_context();
    }

    bool forward(Forwarding::Key key)
    {
        return listener_.forwarding_.forward(key, [&] { return hand_over(); });
    }

    bool find_context()
    {
        if (forward(hello().target_context))
            return true;
        if (resumes())
            refuse_resumption();
        if (hello().target_context >= listener_.receive_contexts_)
            refuse_context();
        socket_.pause(); // until the context is enabled
        return false;
    }

    bool take_request()
    {
        if (!incoming_.challenge) {
            if (forward(static_cast<Forwarding::Key>(hello().sender)))
                return true;
            if (resumes())
                refuse_resumption();
            challenge();
            return false;
        }
        const std::optional<Proof> proof = socket_.read_proof(HandshakeCode::proof);
        if (!proof)
            return false;
        demand(*proof);
        if (listener_.listening_.has_room())
            listener_.listening_.on_request(hand_over());
        else
            send_refusal(socket_.fd(), HandshakeCode::busy);
        return true;
    }

    Listener& listener_;
};

Listener::Listener(EndpointConfig& config, Forwarding& forwarding, std::size_t receive_contexts,
                   Listening listening)
    : receive_contexts_(receive_contexts), listening_(std::move(listening)),
      forwarding_(forwarding),
      acceptor_(
          sockets_, spare_, config,
          [this, &config](IncomingConnection incoming, std::function<void()> on_ready) {
              return std::make_unique<Dispatch>(*this, config.identity, std::move(incoming),
                                                std::move(on_ready));
          },
          [] {}),
      thread_(
          "weft-listen", [this](const std::stop_token&) { wait_and_accept(); },
          [this] { forwarding_.added().signal(); })
{
    acceptor_.listen();
}

void Listener::wait_and_accept()
{
    const EventFd& added = forwarding_.added();
    std::array<pollfd, 2> watched{{{sockets_.fd(), POLLIN, 0}, {added.fd(), POLLIN, 0}}};
    const Instant due = acceptor_.next_due();
    const timespec timeout = time_until(due);
    ppoll(watched.data(), watched.size(), due == never ? nullptr : &timeout, nullptr);
    added.clear();
    try {
        WatchedSocket::handle_ready(sockets_);
        acceptor_.advance(Clock::now());
    } catch (const ProgressLock::GaveUp&) { // The peer will connect again.
    }
}

} // namespace weft
