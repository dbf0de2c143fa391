#include "cm/acceptor.h"

#include <sys/eventfd.h>

#include "base/log.h"
#include "base/os/descriptor_limit.h"

namespace weft {
namespace {

using namespace std::chrono_literals;

// A real peer that is dropped for being slow connects again.
constexpr Duration time_before_making_way = 250ms;
constexpr Duration pause_when_full = 10ms;
constexpr Duration pause_when_exhausted = 100ms;
constexpr Duration pause_while_deciding = 100ms;

// A flood at one endpoint must not shut another.
constexpr std::size_t handshakes_always_allowed = 8;

// Most of the process's descriptors stay its own.
std::size_t most_handshakes()
{
    return std::min<std::size_t>(descriptor_limit() / 4, 1024);
}

Fd open_spare()
{
    return Fd::opened_by([] { return eventfd(0, EFD_CLOEXEC); });
}

} // namespace

Acceptor::Acceptor(Poller<WatchedSocket>& poller, Fd& spare, EndpointConfig& config,
                   MakeHandshake make_handshake, std::function<void()> on_activity)
    : make_handshake_(std::move(make_handshake)), on_activity_(std::move(on_activity)),
      counters_(*config.counters),
      handshake_time_(std::clamp<Duration>(config.settings.timeout, 1s, 10s)),
      most_handshakes_(most_handshakes()), spare_(spare)
{
    for (ListeningSocket& listener : config.identity.take_listeners()) {
        if (!spare_)
            spare_ = open_spare();
        Port& port = ports_.emplace_back();
        port.kind = listener.kind;
        port.socket.emplace(poller, std::move(listener.socket), 0, [this, &port] {
            on_activity_();
            accept_all(port);
        });
    }
}

void Acceptor::listen()
{
    for (Port& port : ports_)
        port.socket->watch(EPOLLIN);
}

void Acceptor::accept_all(Port& port)
{
    for (unsigned turn = 0; turn < 64; ++turn) {
        // Only the first turn is sure to have a client to make room for.
        if (const Instant now = Clock::now();
            handshakes_.size() >= handshakes_always_allowed &&
            PassiveHandshake::count_in_process() >= most_handshakes_) {
            if (turn > 0)
                return;
            if (!make_room(now))
                return shut(port, now + pause_when_full);
        }
        Fd socket = accept_socket(port.socket->fd());
        if (!socket) {
            if (const int error = errno; turn == 0 && is_shortage(error))
                shed_client(port, error);
            return;
        }
        start_handshake({port.kind, std::move(socket)});
    }
}

bool Acceptor::make_room(Instant now)
{
    const auto oldest = std::ranges::find_if(
        handshakes_, [](const auto& handshake) { return !handshake->is_proven(); });
    if (oldest == handshakes_.end() || now - (*oldest)->arrived() < time_before_making_way)
        return false;
    count_stranger((*oldest)->kind(), "it is slow, and others are waiting");
    handshakes_.erase(oldest);
    return true;
}

// Left in the backlog, a client would take this process for stopped, and wait for ever.
void Acceptor::shed_client(Port& port, int error)
{
    const Instant now = Clock::now();
    if (make_room(now))
        return;
    log::notice(concat("cannot accept a peer (", describe_errno(error), "); check ulimit -n"));
    spare_ = {};
    if (const Fd socket = accept_socket(port.socket->fd()))
        send_refusal(socket.get(), HandshakeCode::exhausted);
    else
        shut(port, now + pause_when_exhausted);
    spare_ = open_spare();
}

// The socket stays readable, so looking at it again at once would spin.
void Acceptor::shut(Port& port, Instant until)
{
    port.socket->pause();
    port.reopens = until;
}

void Acceptor::start_handshake(IncomingConnection incoming)
{
    const SocketKind kind = incoming.kind;
    Handshakes fresh;
    const auto handshake = fresh.emplace(fresh.end());
    try {
        *handshake =
            make_handshake_(std::move(incoming), [this, handshake] { deal_with(handshake); });
    } catch (const Error& error) {
        return count_stranger(kind, error.what());
    }
    handshakes_.splice(handshakes_.end(), fresh);
}

void Acceptor::deal_with(Handshakes::iterator handshake)
{
    try {
        if (!(*handshake)->advance())
            return;
    } catch (const Error& error) {
        // Hanging up is no offence: it is how a peer ends the attempts that lost its race.
        if (is_shortage(error.code()))
            log::notice(concat("cannot accept a peer: ", error.what()));
        else if (error.code() != ECONNRESET && error.code() != EPIPE &&
                 error.code() != ECONNABORTED)
            count_stranger((*handshake)->kind(), error.what());
    } catch (...) {
        handshakes_.erase(handshake);
        throw;
    }
    handshakes_.erase(handshake);
}

void Acceptor::count_stranger(SocketKind kind, std::string_view cause)
{
    const LinkId link = first_link_on(kind);
    counters_[link][Counter::strangers] += 1;
    log::warn(concat("dropped a connection on ", name_of(link), ": ", cause));
}

void Acceptor::advance(Instant now)
{
    for (Port& port : ports_) {
        if (port.reopens <= now) {
            port.socket->watch(EPOLLIN);
            port.reopens = never;
        }
    }
    for (auto following = handshakes_.begin(); following != handshakes_.end();) {
        const auto handshake = following++;
        if (!(*handshake)->is_proven() && now - (*handshake)->arrived() >= handshake_time_) {
            if (!(*handshake)->is_kept_waiting()) // which is no fault of its own
                count_stranger((*handshake)->kind(), "it has not proved itself in time");
            handshakes_.erase(handshake);
        } else if ((*handshake)->is_kept_waiting()) {
            deal_with(handshake);
        }
    }
}

Instant Acceptor::next_due() const
{
    Instant next = never;
    for (const Port& port : ports_)
        next = std::min(next, port.reopens);
    // One that is proven waits for a race or a link, which may fail unannounced.
    for (const auto& handshake : handshakes_) {
        next = std::min(next, handshake->is_proven() ? Clock::now() + pause_while_deciding
                                                     : handshake->arrived() + handshake_time_);
    }
    return next;
}

} // namespace weft
