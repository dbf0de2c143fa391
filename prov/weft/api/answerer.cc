#include "api/answerer.h"

#include "base/log.h"
#include "link/shm/meeting.h"

namespace weft {
namespace {

using namespace std::chrono_literals;

// A caller sends its hello as soon as it has connected, unless it is stopped in between.
constexpr Duration hello_timeout = 60s;
constexpr Duration accept_pause = 100ms;

} // namespace

Answerer::Answerer(Transport& transport, Identity& identity, Dialler& dialler)
    : transport_(transport), identity_(identity), dialler_(dialler)
{
    for (Listener& listener : identity.take_listeners()) {
        Door& door = doors_.emplace_back();
        door.link = listener.link;
        door.socket.emplace(transport_.control_sockets(), std::move(listener.socket), EPOLLIN,
                            [this, &door] { accept_all(door); });
    }
}

void Answerer::accept_all(Door& door)
{
    for (unsigned turn = 0; turn < 64; ++turn) {
        Fd socket = accept_socket(door.socket->fd());
        if (!socket) {
            const int error = errno;
            if (error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM) {
                // The socket stays readable, so trying again at once would spin.
                door.socket->pause();
                door.reopens = Clock::now() + accept_pause;
                log::notice(concat("cannot accept a peer (", describe_errno(error),
                                   "), so it has to wait; check ulimit -n"));
            }
            return;
        }
        std::list<Caller> fresh;
        const auto caller = fresh.emplace(fresh.end());
        caller->link = door.link;
        caller->deadline = Clock::now() + hello_timeout;
        caller->socket.emplace(transport_.control_sockets(), std::move(socket), EPOLLIN,
                               [this, caller] { deal_with(caller, &Answerer::read_hello); });
        callers_.splice(callers_.end(), fresh);
    }
}

Instant Answerer::advance(Instant now)
{
    Instant next = never;
    for (Door& door : doors_) {
        if (door.reopens <= now) {
            door.socket->watch(EPOLLIN);
            door.reopens = never;
        }
        next = std::min(next, door.reopens);
    }
    for (auto following = callers_.begin(); following != callers_.end();) {
        const auto caller = following++;
        if (caller->contact) {
            deal_with(caller, &Answerer::decide);
        } else if (caller->deadline <= now) {
            transport_.counters()[caller->link][Counter::strangers] += 1;
            callers_.erase(caller);
        } else {
            next = std::min(next, caller->deadline);
        }
    }
    return next;
}

void Answerer::deal_with(CallerRef caller, bool (Answerer::*step)(Caller&))
{
    try {
        if (!(this->*step)(*caller))
            return;
    } catch (const Error& error) {
        // Hanging up is no offence: it is how a peer ends the dials that lost its race.
        if (error.code() != ECONNRESET && error.code() != EPIPE) {
            transport_.counters()[caller->link][Counter::strangers] += 1;
            log::warn(concat("dropped a caller on ", name_of(caller->link), ": ", error.what()));
        }
    }
    callers_.erase(caller);
}

bool Answerer::read_hello(Caller& caller)
{
    const int socket = caller.socket->fd();
    if (caller.link == LinkKind::shm)
        shm::check_same_user(socket);
    switch (caller.hello.read(socket)) {
    case GreetingState::incomplete:
        return false;
    case GreetingState::not_weft:
        throw Error(EPROTO, "it is not weft");
    case GreetingState::other_version:
        refuse(caller, Verdict::wrong_version);
        throw Error(EPROTO, caller.hello.version_mismatch());
    case GreetingState::complete:
        break;
    }
    const Greeting hello = caller.hello.greeting();
    if (hello.preamble.verdict != Verdict::hello || !identity_.is_meant_by(hello, caller.link)) {
        refuse(caller, Verdict::wrong_endpoint);
        throw Error(EPROTO, "it wants another endpoint");
    }
    caller.socket->pause();
    caller.contact =
        &transport_.directory().admit(hello, caller.hello.senders_keys(caller.link, socket));
    return decide(caller);
}

// When two endpoints dial each other at once, the hello from the lower id wins. That endpoint keeps
// the other's hello waiting rather than refuse it, in case its own dial fails after all.
bool Answerer::decide(Caller& caller)
{
    Contact& contact = *caller.contact;
    if (contact.state != PeerState::unconnected) {
        refuse(caller, Verdict::already_connected);
        return true;
    }
    if (identity_.id() < caller.hello.greeting().sender && dialler_.has_greeted(contact))
        return false;
    welcome(caller);
    return true;
}

void Answerer::welcome(Caller& caller)
{
    Contact& contact = *caller.contact;
    const int socket = caller.socket->fd();
    const Greeting answer = identity_.greeting(Verdict::welcome, caller.hello.greeting().sender);
    std::vector<int> files;
    try {
        if (caller.link == LinkKind::shm) {
            transport_.attach_shm(contact, caller.socket->release(), shm::Side::answerer,
                                  caller.hello.file(1), caller.hello.file(0));
            files = {transport_.home_file().get()};
        } else {
            transport_.attach_tcp(contact, caller.socket->release());
        }
        send_with_files(socket, bytes_of(answer), files);
    } catch (...) {
        transport_.detach(contact);
        throw;
    }
    dialler_.cancel(contact);
    transport_.open(contact);
    log::info(concat(contact.label(), ": called on ", name_of(caller.link)));
}

// A refusal says nothing about this endpoint.
void Answerer::refuse(const Caller& caller, Verdict verdict) noexcept
{
    const Greeting refusal{.preamble = {.verdict = verdict}, .host = {}};
    send(caller.socket->fd(), &refusal, sizeof refusal, MSG_NOSIGNAL);
}

} // namespace weft
