#include "api/dialler.h"

#include <algorithm>

#include "base/log.h"
#include "link/shm/meeting.h"
#include "link/tcp/meeting.h"

namespace weft {
namespace {

using namespace std::chrono_literals;

// The head start that each address gets over the next.
constexpr Duration stagger = 25ms;

} // namespace

std::string Dialler::Route::text() const
{
    return address ? concat(name_of(link), " ", address->text()) : std::string{name_of(link)};
}

Instant Dialler::advance(Instant now)
{
    for (Contact* contact : transport_.take_wanted()) {
        if (contact->is_wanted)
            begin(*contact);
    }
    Instant next = never;
    for (auto entry = dials_.begin(); entry != dials_.end();) {
        Dial& dial = entry->second;
        next = std::min(next, advance(dial, now));
        if (dial.attempts.empty() && dial.untried.empty()) {
            give_up(dial);
            entry = dials_.erase(entry);
        } else {
            ++entry;
        }
    }
    return next;
}

void Dialler::begin(Contact& contact)
{
    Dial dial{contact};
    const Name& name = contact.listed.value();
    for (const LinkKind link : settings_.links) {
        if (link == LinkKind::shm) {
            dial.untried.push_back({link});
        } else if (name.port == 0) {
            append_item(dial.failures, "tcp: it has no TCP port", "; ");
        } else {
            for (const IpAddress& ip : name.host.addresses())
                dial.untried.push_back({link, SocketAddress{ip, name.port}});
        }
    }
    dials_.emplace(&contact, std::move(dial));
}

Instant Dialler::advance(Dial& dial, Instant now)
{
    for (auto next = dial.attempts.begin(); next != dial.attempts.end();) {
        Attempt& attempt = *next++;
        if (attempt.deadline <= now)
            fail(dial, attempt, concat("no answer in ", settings_.timeout, " (FI_WEFT_TIMEOUT)"));
    }

    // A worse link is tried only when the better one has failed outright.
    const auto may_start = [&] {
        return !dial.untried.empty() &&
               (dial.attempts.empty() ||
                dial.attempts.front().route.link == dial.untried.front().link);
    };
    while (may_start() && dial.next_start <= now)
        start_next(dial, now);

    Instant next = may_start() ? dial.next_start : never;
    for (const Attempt& attempt : dial.attempts)
        next = std::min(next, attempt.deadline);
    return next;
}

void Dialler::start_next(Dial& dial, Instant now)
{
    const Route route = dial.untried.front();
    Attempt& attempt = dial.attempts.emplace_back();
    attempt.route = route;
    attempt.deadline = now + settings_.timeout;
    dial.untried.pop_front();
    dial.next_start = now + stagger;
    try {
        Fd socket = route.address ? tcp::start_connecting(*route.address)
                                  : shm::connect_to(dial.contact.listed->key());
        if (!socket) { // It is there, but has too many callers for now.
            dial.untried.push_front(route);
            dial.attempts.pop_back();
            return;
        }
        attempt.socket.emplace(transport_.control_sockets(), std::move(socket), EPOLLOUT,
                               [this, &dial, &attempt] { on_ready(dial, attempt); });
    } catch (const Error& error) {
        fail(dial, attempt, error.what());
    }
}

void Dialler::on_ready(Dial& dial, Attempt& attempt)
{
    try {
        if (attempt.has_greeted)
            take_answer(dial, attempt);
        else
            greet(dial, attempt);
    } catch (const Error& error) {
        fail(dial, attempt, error.what());
    }
}

void Dialler::greet(Dial& dial, Attempt& attempt)
{
    const int socket = attempt.socket->fd();
    std::vector<int> files;
    if (attempt.route.link == LinkKind::shm) {
        attempt.rings = shm::Link::make_rings_file();
        files = {transport_.home_file().get(), attempt.rings.get()};
    } else {
        tcp::finish_connecting(socket);
    }
    const Name& name = *dial.contact.listed;
    Greeting hello = identity_.greeting(Verdict::hello, name.key());
    hello.flags |= name.has_secret() ? 0 : Greeting::target_is_address;

    attempt.socket->watch(EPOLLIN);
    send_with_files(socket, bytes_of(hello), files);
    attempt.has_greeted = true;
    attempt.deadline = never;
}

void Dialler::take_answer(Dial& dial, Attempt& attempt)
{
    switch (attempt.answer.read(attempt.socket->fd())) {
    case GreetingState::incomplete:
        return;
    case GreetingState::not_weft:
        throw Error(EPROTO, "what listens there is not weft");
    case GreetingState::other_version:
        throw Error(EPROTO, attempt.answer.version_mismatch());
    case GreetingState::complete:
        break;
    }
    Contact& contact = dial.contact;
    const Greeting answer = attempt.answer.greeting();
    if (answer.preamble.verdict != Verdict::welcome)
        throw Error(ECONNREFUSED, describe(answer.preamble.verdict));
    if (contact.listed->has_secret() && answer.sender != contact.listed->key())
        throw Error(ECONNREFUSED, describe(Verdict::wrong_endpoint));

    const auto keys = attempt.answer.senders_keys(attempt.route.link, attempt.socket->fd());
    if (attempt.route.link == LinkKind::shm) {
        transport_.attach_shm(contact, attempt.socket->release(), shm::Side::dialler, attempt.rings,
                              attempt.answer.file(0));
    } else {
        transport_.attach_tcp(contact, attempt.socket->release());
    }
    log::info(concat(contact.label(), ": reached by ", attempt.route.text()));
    cancel(contact);
    transport_.open(contact);
    transport_.directory().identify(contact, keys);
}

void Dialler::fail(Dial& dial, Attempt& attempt, std::string_view cause)
{
    append_item(dial.failures, concat(attempt.route.text(), ": ", cause), "; ");
    dial.attempts.remove_if([&](const Attempt& other) { return &other == &attempt; });
    dial.next_start = {};
}

void Dialler::give_up(Dial& dial)
{
    Contact& contact = dial.contact;
    const std::string cause = concat("cannot be reached (", dial.failures, ")");
    // MPI libraries end the job on the error entry without showing its text.
    log::notice(concat(contact.label(), ": ", cause, "; what was sent to it is not delivered"));
    contact.is_wanted = false;
    transport_.engine().on_unreachable(contact, cause);
}

bool Dialler::has_greeted(Contact& contact) const
{
    const auto entry = dials_.find(&contact);
    return entry != dials_.end() &&
           std::any_of(entry->second.attempts.begin(), entry->second.attempts.end(),
                       std::mem_fn(&Attempt::has_greeted));
}

std::string Dialler::describe_attempts(Contact& contact) const
{
    const auto entry = dials_.find(&contact);
    if (entry == dials_.end())
        return {};
    std::string text = entry->second.failures;
    for (const Attempt& attempt : entry->second.attempts)
        append_item(text, concat(attempt.route.text(), ": no answer"), "; ");
    return text;
}

} // namespace weft
