#include "cm/acceptor.h"

#include <sys/eventfd.h>
#include <sys/resource.h>

#include "base/log.h"

namespace weft {
namespace {

using namespace std::chrono_literals;

// A real peer that is dropped for being slow calls again.
constexpr Duration time_before_making_way = 250ms;
constexpr Duration pause_when_full = 10ms;
constexpr Duration pause_when_exhausted = 100ms;
constexpr Duration pause_while_deciding = 100ms;

// A flood at one endpoint must not shut another.
constexpr std::size_t handshakes_always_allowed = 8;

// Most of the process's descriptors stay its own.
std::size_t most_handshakes()
{
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    return std::min<rlim_t>(limit.rlim_cur / 4, 1024);
}

Fd open_spare()
{
    return Fd::opened_by([] { return eventfd(0, EFD_CLOEXEC); });
}

} // namespace

Acceptor::Acceptor(Poller<WatchedSocket>& poller, std::vector<ListeningSocket> listeners,
                   MakeHandshake make_handshake, PublishedCounters& counters, Duration timeout)
    : make_handshake_(std::move(make_handshake)), counters_(counters),
      handshake_time_(std::clamp<Duration>(timeout, 1s, 10s)), most_handshakes_(most_handshakes()),
      spare_(listeners.empty() ? Fd{} : open_spare())
{
    for (ListeningSocket& listener : listeners) {
        Door& door = doors_.emplace_back();
        door.link = listener.link;
        door.socket.emplace(poller, std::move(listener.socket), EPOLLIN,
                            [this, &door] { accept_all(door); });
    }
}

void Acceptor::accept_all(Door& door)
{
    for (unsigned turn = 0; turn < 64; ++turn) {
        // Only the first turn is sure to have a caller to make room for.
        if (const Instant now = Clock::now();
            handshakes_.size() >= handshakes_always_allowed &&
            PassiveHandshake::count_in_process() >= most_handshakes_) {
            if (turn > 0)
                return;
            if (!make_room(now))
                return shut(door, now + pause_when_full);
        }
        Fd socket = accept_socket(door.socket->fd());
        if (!socket) {
            if (const int error = errno; turn == 0 && is_shortage(error))
                shed_caller(door, error);
            return;
        }
        let_in({door.link, std::move(socket)});
    }
}

bool Acceptor::make_room(Instant now)
{
    const auto oldest = std::find_if(handshakes_.begin(), handshakes_.end(),
                                     [](const auto& handshake) { return !handshake->is_proven(); });
    if (oldest == handshakes_.end() || now - (*oldest)->arrived() < time_before_making_way)
        return false;
    count_stranger((*oldest)->link(), "it is slow, and others are waiting");
    handshakes_.erase(oldest);
    return true;
}

// Left in the backlog, a caller would take this process for stopped, and wait for ever.
void Acceptor::shed_caller(Door& door, int error)
{
    const Instant now = Clock::now();
    if (make_room(now))
        return;
    log::notice(concat("cannot accept a peer (", describe_errno(error), "); check ulimit -n"));
    spare_ = {};
    if (const Fd socket = accept_socket(door.socket->fd()))
        send_refusal(socket.get(), Verdict::exhausted);
    else
        shut(door, now + pause_when_exhausted);
    spare_ = open_spare();
}

// The socket stays readable, so looking at it again at once would spin.
void Acceptor::shut(Door& door, Instant until)
{
    door.socket->pause();
    door.reopens = until;
}

void Acceptor::let_in(IncomingConnection call)
{
    const LinkKind link = call.link;
    Handshakes fresh;
    const auto handshake = fresh.emplace(fresh.end());
    try {
        *handshake = make_handshake_(std::move(call), [this, handshake] { deal_with(handshake); });
    } catch (const Error& error) {
        return count_stranger(link, error.what());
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
            count_stranger((*handshake)->link(), error.what());
    } catch (...) {
        handshakes_.erase(handshake);
        throw;
    }
    handshakes_.erase(handshake);
}

void Acceptor::count_stranger(LinkKind link, std::string_view cause)
{
    counters_[link][Counter::strangers] += 1;
    log::warn(concat("dropped a caller on ", name_of(link), ": ", cause));
}

void Acceptor::advance(Instant now)
{
    for (Door& door : doors_) {
        if (door.reopens <= now) {
            door.socket->watch(EPOLLIN);
            door.reopens = never;
        }
    }
    for (auto following = handshakes_.begin(); following != handshakes_.end();) {
        const auto handshake = following++;
        if (!(*handshake)->is_proven() && now - (*handshake)->arrived() >= handshake_time_) {
            if (!(*handshake)->is_kept_waiting()) // which is no fault of its own
                count_stranger((*handshake)->link(), "it has not proved itself in time");
            handshakes_.erase(handshake);
        } else if ((*handshake)->is_kept_waiting()) {
            deal_with(handshake);
        }
    }
}

Instant Acceptor::next_due() const
{
    Instant next = never;
    for (const Door& door : doors_)
        next = std::min(next, door.reopens);
    // One that is proven waits for a dial or a rail, which may fail between two calls.
    for (const auto& handshake : handshakes_) {
        next = std::min(next, handshake->is_proven() ? Clock::now() + pause_while_deciding
                                                     : handshake->arrived() + handshake_time_);
    }
    return next;
}

} // namespace weft
