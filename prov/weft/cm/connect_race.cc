#include "cm/connect_race.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "link/ip_socket.h"
#include "link/local_socket.h"

namespace weft {
namespace {

using namespace std::chrono_literals;
using Stage = ActiveHandshake::Stage;

// The head start that each address gets over the next.
constexpr Duration stagger = 25ms;
// The kernel would wait ever longer between its own tries, and miss a path that has come back.
constexpr Duration longest_connect = 2500ms;
constexpr Duration shortest_pause = 2ms;
constexpr Duration longest_pause = 500ms;
// Time to connect back for a peer that has no listener, or a firewall that refuses connections. If
// it is computing, its progress thread takes up to 256 ms to notice the broken connection.
constexpr Duration grace_after_refusal = 400ms;
// One that waits for a stalled subflow notices only in its reviews.
constexpr Duration grace_after_giving_up = 1500ms;
// The least that a race gets, from its start or from when this process was last stopped.
constexpr Duration fair_chance = 1s;
constexpr unsigned tries_before_a_worse_link = 3;

bool may_pass(int error)
{
    return error == EAGAIN || error == ETIME || error == ETIMEDOUT || error == ECONNRESET ||
           error == ECONNABORTED || is_shortage(error);
}

bool shows_absence(int error)
{
    return error == ECONNREFUSED || error == EPROTO || error == EPROTONOSUPPORT;
}

bool is_at(const std::unique_ptr<ActiveHandshake>& handshake, Stage stage)
{
    return handshake && handshake->stage() == stage;
}

} // namespace

ConnectRace::ConnectRace(PeerConnection& peer, Instant now)
    : endpoint_(peer.owner), timeout_(endpoint_.timeout()), peer_(peer),
      is_reconnect_(peer.state == PeerState::interrupted),
      deadline_(is_reconnect_ ? std::max(peer.resume.last_heard + timeout_, now + fair_chance)
                              : now + timeout_),
      waits_for_link_until_(is_reconnect_ ? deadline_ : now), expected_at_(now),
      complains_at_(now + std::max(timeout_, 10 * fair_chance))
{
    // The handshake decides among the links that use one kind of socket.
    std::set<SocketKind> kinds;
    for (const LinkId link : endpoint_.config().settings.links) {
        if (const SocketKind kind = type_of(link).socket; kinds.insert(kind).second)
            add_candidates(kind);
    }
}

void ConnectRace::add_candidates(SocketKind kind)
{
    if (kind == SocketKind::local) {
        candidates_.push_back({{kind}});
    } else if (is_reconnect_) {
        bool is_sure = peer_.resume.is_first_address_sure;
        for (const SocketAddress& address : peer_.resume.addresses)
            candidates_.push_back({{kind, address}, std::exchange(is_sure, false)});
    } else if (const Name& name = peer_.listed.value(); name.port == 0) {
        candidates_.push_back({.route = {kind}, .due = never, .failure = "it has no TCP port"});
    } else {
        for (const IpAddress& ip : name.host.addresses())
            add_candidates_at(kind, {ip, name.port});
    }
}

void ConnectRace::add_candidates_at(SocketKind kind, const SocketAddress& address)
{
    const std::vector<IpAddress> ways = endpoint_.config().identity.network().ways_to(address.ip);
    for (const IpAddress& way : ways)
        candidates_.push_back({{kind, SocketAddress{way, address.port}}});
    if (ways.empty()) {
        candidates_.push_back(
            {.route = {kind, address},
             .due = never,
             .error = ENETUNREACH,
             .failure = "no interface that weft may use here has a link-local address"});
    }
}

Instant ConnectRace::advance(Instant now)
{
    if (now - fair_chance > expected_at_)
        deadline_ = std::max(deadline_, now + fair_chance);

    Instant next = never;
    for (Candidate& one : candidates_) {
        if (is_at(one.handshake, Stage::challenged) && !has_proved())
            try_on(one, [&] { one.handshake->prove(); });
        if (one.handshake)
            try_on(one, [&] { next = std::min(next, watch(one, now)); });
    }
    for (Candidate& one : candidates_) {
        if (one.handshake || is_held_up(one))
            continue;
        if (std::max(one.due, next_start_) <= now)
            try_on(one, [&] { start(one, now); });
        next =
            std::min(next, one.handshake ? now + longest_connect : std::max(one.due, next_start_));
    }
    // A failure above may have passed the turn to prove to a candidate that was looked at before
    // it.
    if (!has_proved() && std::ranges::any_of(candidates_, [](const Candidate& one) {
            return is_at(one.handshake, Stage::challenged);
        }))
        next = now;

    if (is_peer_gone())
        give_up(false);
    else if (now < deadline_)
        next = std::min(next, deadline_);
    else if (std::ranges::none_of(candidates_,
                                  [&](const Candidate& one) { return is_accepted(one); }))
        give_up(true);
    return expected_at_ = next;
}

bool ConnectRace::is_held_up(const Candidate& one) const
{
    for (auto better = candidates_.begin(); better->route.kind != one.route.kind; ++better) {
        if (better->due != never &&
            better->failures < (is_reconnect_ ? 1 : tries_before_a_worse_link))
            return true;
    }
    return false;
}

void ConnectRace::start(Candidate& one, Instant now)
{
    one.started = now;
    next_start_ = now + stagger;
    Fd socket = one.route.address
                    ? start_connecting(*one.route.address)
                    : connect_locally(is_reconnect_ ? peer_.id.value() : peer_.listed->key());
    if (!socket) { // It is there, but has too many clients for now.
        deadline_ = std::max(deadline_, now + timeout_ + stagger);
        return;
    }
    one.handshake = std::make_unique<ActiveHandshake>(peer_, one.route, std::move(socket),
                                                      [this, &one] { on_ready(one); });
}

// Returns when to look at the candidate's handshake again.
Instant ConnectRace::watch(Candidate& one, Instant now)
{
    if (is_at(one.handshake, Stage::connecting)) {
        if (now >= one.started + longest_connect)
            throw Error(ETIMEDOUT, "no answer, as from a dead route or a full listen backlog");
        return one.started + longest_connect;
    }
    // Something that accepts only to hang up must not keep a race going for ever.
    if (now < one.started + longest_pause)
        return one.started + longest_pause;
    deadline_ = std::max(deadline_, one.handshake->last_heard(now) + timeout_);
    if (now >= complains_at_) {
        complains_at_ = never;
        log::notice(
            concat(peer_.label(), ": has accepted a connection (", one.route.text(),
                   ") and does not answer; it may be stopped, so what is sent to it waits"));
    }
    return now + patience_for(timeout_) / 8;
}

void ConnectRace::on_ready(Candidate& one)
{
    try_on(one, [&] {
        one.handshake->advance();
        has_found_peer_ |= is_at(one.handshake, Stage::challenged);
        if (is_at(one.handshake, Stage::welcomed))
            one.handshake->finish();
    });
    if (peer_.state == PeerState::open || peer_.has_ended()) {
        is_over_ = true;
        candidates_.clear();
    }
}

void ConnectRace::try_on(Candidate& one, const std::function<void()>& step)
{
    try {
        step();
    } catch (const Error& error) {
        fail(one, error);
    } catch (const std::bad_alloc&) {
        one.handshake.reset();
        fail(one, Error{ENOMEM, "out of memory"});
    }
}

void ConnectRace::fail(Candidate& one, const Error& error)
{
    const Instant now = Clock::now();
    // Whatever has ended an attempt that was kept waiting, the peer was there until now.
    if (is_accepted(one) && now - one.started >= longest_pause && error.code() != ETIMEDOUT &&
        error.code() != EAGAIN)
        deadline_ = std::max(deadline_, now + std::max(timeout_, fair_chance));
    one.handshake.reset();
    next_start_ = {};
    // A new link-local address is of no use until the kernel has checked that it is unique.
    const bool is_too_early =
        error.code() == EADDRNOTAVAIL && one.route.address && one.route.address->ip.needs_scope();
    const bool is_retried =
        may_pass(error.code()) || is_too_early || (is_reconnect_ && one.route.address);
    const Duration pause = shortest_pause * (1U << std::min(one.failures++, 10U));
    one.due = is_retried ? one.started + std::min(pause, longest_pause) : never;

    one.refused_since = shows_absence(error.code()) ? std::min(one.refused_since, now) : never;
    const Duration grace =
        is_reconnect_ && peer_.resume.was_given_up ? grace_after_giving_up : grace_after_refusal;
    one.is_deserted = now - grace >= one.refused_since;
    if (is_retried && !one.is_deserted && one.refused_since != never)
        one.due = std::min(one.due, one.refused_since + grace);
    // Silence says less than an earlier refusal: the peer's backlog may only be full.
    if (error.code() != ETIMEDOUT || one.failure.empty() || one.error == EADDRNOTAVAIL) {
        one.error = error.code();
        one.failure = error.what();
    }

    // The peer has answered, so its other addresses would say the same.
    if (error.code() == ENOLINK && now >= waits_for_link_until_) {
        for (Candidate& other : candidates_) {
            if (other.route.kind == one.route.kind) {
                other.handshake.reset();
                other.due = never;
            }
        }
    }
}

bool ConnectRace::is_peer_gone() const
{
    const auto is_hopeless = [](const Candidate& one) {
        return one.due == never || one.is_deserted;
    };
    const auto is_proof = [](const Candidate& one) { return one.is_sure && one.is_deserted; };
    return std::ranges::all_of(candidates_, is_hopeless) ||
           (std::ranges::any_of(candidates_, is_proof) && !has_proved());
}

bool ConnectRace::is_accepted(const Candidate& one) const
{
    return one.handshake && !is_at(one.handshake, Stage::connecting) && one.started < deadline_;
}

bool ConnectRace::has_proved() const
{
    return std::ranges::any_of(
        candidates_, [](const Candidate& one) { return is_at(one.handshake, Stage::proved); });
}

// For a connected endpoint, whose event has room for one code.
int ConnectRace::cause_of_refusal() const
{
    for (const int error : {EACCES, EHOSTUNREACH, ENETUNREACH}) {
        // That shared memory belongs to another user says nothing of the other links.
        if (std::ranges::any_of(candidates_, [&](const Candidate& one) {
                return one.error == error && (one.route.address || &one == &candidates_.back());
            }))
            return error;
    }
    return FI_ECONNREFUSED;
}

void ConnectRace::give_up(bool has_timed_out)
{
    const std::string attempts =
        concat(has_timed_out ? concat(" for ", timeout_, " (FI_WEFT_TIMEOUT)") : "", " (",
               describe(), ")");
    if (is_reconnect_ && has_timed_out) {
        endpoint_.declare_dead(peer_, FI_ETIMEDOUT, concat("it has been out of reach", attempts));
    } else if (is_reconnect_) {
        endpoint_.declare_dead(peer_, FI_ECONNRESET,
                               concat("it vanished (", peer_.cause, ") and is gone", attempts));
    } else if (peer_.is_sole) {
        endpoint_.declare_dead(peer_, has_timed_out ? FI_ETIMEDOUT : cause_of_refusal(),
                               concat("cannot be reached", attempts));
    } else {
        const std::string cause = concat("cannot be reached", attempts);
        // MPI libraries end the job on the error entry without showing its text.
        if (peer_.has_undelivered() || peer_.has_incomplete() || peer_.has_queued())
            log::notice(
                concat(peer_.label(), ": ", cause, "; what was sent to it is not delivered"));
        else
            log::info(concat(peer_.label(), ": ", cause));
        endpoint_.peer_table().set_id(peer_, std::nullopt);
        endpoint_.engine().on_unreachable(peer_, cause);
        peer_.is_connecting = false;
    }
    is_over_ = true;
}

std::string ConnectRace::describe() const
{
    std::string text;
    const bool has_tried_name = !is_reconnect_ && std::ranges::any_of(candidates_, [](auto& one) {
        return one.route.address.has_value();
    });
    // First, since the application's buffer may cut the text short.
    if (has_tried_name && !has_found_peer_ && !peer_.listed->host.is_complete())
        text = "its name has no room for all of its addresses, so set FI_WEFT_IFACE on its host to "
               "the network that both share";
    for (const Candidate& one : candidates_) {
        if (one.handshake || !one.failure.empty())
            append_item(
                text,
                concat(one.route.text(), ": ", one.failure.empty() ? "no answer" : one.failure),
                "; ");
    }
    return text;
}

} // namespace weft
