#include "cm/connect_race.h"

#include <algorithm>

#include "base/log.h"
#include "link/shm/meeting.h"
#include "link/tcp/meeting.h"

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
// Time to call back for a peer that has no listener, or a firewall that refuses callers. If it is
// computing, its progress thread takes up to 256 ms to notice the broken connection.
constexpr Duration grace_after_refusal = 400ms;
// The least that a dial gets, from its start or from when this process was last stopped.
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

bool is_at(const std::unique_ptr<ActiveHandshake>& attempt, Stage stage)
{
    return attempt && attempt->stage() == stage;
}

} // namespace

ConnectRace::ConnectRace(DataPath& data_path, const Identity& identity, const Settings& settings,
                         PeerConnection& peer, Instant now)
    : data_path_(data_path), identity_(identity), timeout_(settings.timeout), peer_(peer),
      is_redial_(peer.state == PeerState::interrupted),
      deadline_(is_redial_ ? std::max(peer.resume.last_heard + timeout_, now + fair_chance)
                           : now + timeout_),
      waits_for_link_until_(is_redial_ ? deadline_ : now), expected_at_(now),
      complains_at_(now + std::max(timeout_, 10 * fair_chance))
{
    // Which of verbs and tcp it is to be, a handshake over TCP decides.
    bool has_tcp_lanes = false;
    for (const LinkKind link : settings.links) {
        if (link == LinkKind::shm)
            add_lanes(link);
        else if (!std::exchange(has_tcp_lanes, true))
            add_lanes(LinkKind::tcp);
    }
}

void ConnectRace::add_lanes(LinkKind link)
{
    if (link == LinkKind::shm) {
        lanes_.push_back({{link}});
    } else if (is_redial_) {
        bool is_sure = peer_.resume.is_first_address_sure;
        for (const SocketAddress& address : peer_.resume.addresses)
            lanes_.push_back({{link, address}, std::exchange(is_sure, false)});
    } else if (const Name& name = peer_.listed.value(); name.port == 0) {
        lanes_.push_back({.route = {link}, .due = never, .failure = "it has no TCP port"});
    } else {
        for (const IpAddress& ip : name.host.addresses())
            lanes_.push_back({{link, SocketAddress{ip, name.port}}});
    }
}

Instant ConnectRace::advance(Instant now)
{
    if (now - fair_chance > expected_at_)
        deadline_ = std::max(deadline_, now + fair_chance);

    Instant next = never;
    for (Lane& lane : lanes_) {
        if (is_at(lane.attempt, Stage::challenged) && !has_proved())
            try_on(lane, [&] { lane.attempt->prove(); });
        if (lane.attempt)
            try_on(lane, [&] { next = std::min(next, watch(lane, now)); });
    }
    for (Lane& lane : lanes_) {
        if (lane.attempt || is_held_up(lane))
            continue;
        if (std::max(lane.due, next_start_) <= now)
            try_on(lane, [&] { start(lane, now); });
        next =
            std::min(next, lane.attempt ? now + longest_connect : std::max(lane.due, next_start_));
    }
    // A failure above may have passed the turn to prove to a lane that was looked at before it.
    if (!has_proved() && std::any_of(lanes_.begin(), lanes_.end(), [](const Lane& lane) {
            return is_at(lane.attempt, Stage::challenged);
        }))
        next = now;

    if (is_peer_gone())
        give_up(false);
    else if (now < deadline_)
        next = std::min(next, deadline_);
    else if (std::none_of(lanes_.begin(), lanes_.end(),
                          [&](const Lane& lane) { return is_accepted(lane); }))
        give_up(true);
    return expected_at_ = next;
}

bool ConnectRace::is_held_up(const Lane& lane) const
{
    for (auto better = lanes_.begin(); better->route.link != lane.route.link; ++better) {
        if (better->due != never && better->failures < (is_redial_ ? 1 : tries_before_a_worse_link))
            return true;
    }
    return false;
}

void ConnectRace::start(Lane& lane, Instant now)
{
    lane.started = now;
    next_start_ = now + stagger;
    Fd socket = lane.route.address
                    ? tcp::start_connecting(*lane.route.address)
                    : shm::connect_to(is_redial_ ? peer_.id.value() : peer_.listed->key());
    if (!socket) { // It is there, but has too many callers for now.
        deadline_ = std::max(deadline_, now + timeout_ + stagger);
        return;
    }
    lane.attempt =
        std::make_unique<ActiveHandshake>(data_path_, identity_, peer_, lane.route,
                                          std::move(socket), [this, &lane] { on_ready(lane); });
}

// Returns when to look at the lane's attempt again.
Instant ConnectRace::watch(Lane& lane, Instant now)
{
    if (is_at(lane.attempt, Stage::connecting)) {
        if (now >= lane.started + longest_connect)
            throw Error(ETIMEDOUT, "no answer, as from a dead route or a full listen backlog");
        return lane.started + longest_connect;
    }
    // Something that accepts only to hang up must not keep a dial going for ever.
    if (now < lane.started + longest_pause)
        return lane.started + longest_pause;
    deadline_ = std::max(deadline_, lane.attempt->take_keepalive(now, timeout_) + timeout_);
    if (now >= complains_at_) {
        complains_at_ = never;
        log::notice(
            concat(peer_.label(), ": has accepted a connection (", lane.route.text(),
                   ") and does not answer; it may be stopped, so what is sent to it waits"));
    }
    return now + tcp::patience_for(timeout_) / 8;
}

void ConnectRace::on_ready(Lane& lane)
{
    try_on(lane, [&] {
        lane.attempt->advance();
        if (is_at(lane.attempt, Stage::welcomed))
            lane.attempt->finish();
    });
    if (peer_.state == PeerState::open || peer_.has_ended()) {
        is_over_ = true;
        lanes_.clear();
    }
}

void ConnectRace::try_on(Lane& lane, const std::function<void()>& step)
{
    try {
        step();
    } catch (const Error& error) {
        fail(lane, error);
    } catch (const std::bad_alloc&) {
        lane.attempt.reset();
        fail(lane, Error{ENOMEM, "out of memory"});
    }
}

void ConnectRace::fail(Lane& lane, const Error& error)
{
    const Instant now = Clock::now();
    // Whatever has ended an attempt that was kept waiting, the peer was there until now.
    if (is_accepted(lane) && now - lane.started >= longest_pause && error.code() != ETIMEDOUT &&
        error.code() != EAGAIN)
        deadline_ = std::max(deadline_, now + std::max(timeout_, fair_chance));
    lane.attempt.reset();
    next_start_ = {};
    const bool is_retried = may_pass(error.code()) || (is_redial_ && lane.route.address);
    const Duration pause = shortest_pause * (1U << std::min(lane.failures++, 10U));
    lane.due = is_retried ? lane.started + std::min(pause, longest_pause) : never;

    lane.refused_since = shows_absence(error.code()) ? std::min(lane.refused_since, now) : never;
    lane.is_deserted = now - grace_after_refusal >= lane.refused_since;
    if (is_retried && !lane.is_deserted && lane.refused_since != never)
        lane.due = std::min(lane.due, lane.refused_since + grace_after_refusal);
    // Silence says less than an earlier refusal: the peer's backlog may only be full.
    if (error.code() != ETIMEDOUT || lane.failure.empty()) {
        lane.error = error.code();
        lane.failure = error.what();
    }

    // The peer has answered, so its other addresses would say the same.
    if (error.code() == ENOLINK && now >= waits_for_link_until_) {
        for (Lane& other : lanes_) {
            if (other.route.address) {
                other.attempt.reset();
                other.due = never;
            }
        }
    }
}

bool ConnectRace::is_peer_gone() const
{
    const auto is_hopeless = [](const Lane& lane) { return lane.due == never || lane.is_deserted; };
    const auto is_proof = [](const Lane& lane) { return lane.is_sure && lane.is_deserted; };
    return std::all_of(lanes_.begin(), lanes_.end(), is_hopeless) ||
           (std::any_of(lanes_.begin(), lanes_.end(), is_proof) && !has_proved());
}

bool ConnectRace::is_accepted(const Lane& lane) const
{
    return lane.attempt && !is_at(lane.attempt, Stage::connecting) && lane.started < deadline_;
}

bool ConnectRace::has_proved() const
{
    return std::any_of(lanes_.begin(), lanes_.end(),
                       [](const Lane& lane) { return is_at(lane.attempt, Stage::proved); });
}

// For a connected endpoint, whose event has room for one code.
int ConnectRace::cause_of_refusal() const
{
    for (const int error : {EACCES, EHOSTUNREACH, ENETUNREACH}) {
        // That shared memory belongs to another user says nothing of the other links.
        if (std::any_of(lanes_.begin(), lanes_.end(), [&](const Lane& lane) {
                return lane.error == error && (lane.route.address || &lane == &lanes_.back());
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
    if (is_redial_ && has_timed_out) {
        data_path_.declare_dead(peer_, FI_ETIMEDOUT, concat("it has been out of reach", attempts));
    } else if (is_redial_) {
        data_path_.declare_dead(peer_, FI_ECONNRESET,
                                concat("it vanished (", peer_.cause, ") and is gone", attempts));
    } else if (peer_.is_sole) {
        data_path_.declare_dead(peer_, has_timed_out ? FI_ETIMEDOUT : cause_of_refusal(),
                                concat("cannot be reached", attempts));
    } else {
        const std::string cause = concat("cannot be reached", attempts);
        // MPI libraries end the job on the error entry without showing its text.
        if (peer_.has_undelivered() || peer_.has_incomplete() || peer_.has_queued())
            log::notice(
                concat(peer_.label(), ": ", cause, "; what was sent to it is not delivered"));
        else
            log::info(concat(peer_.label(), ": ", cause));
        data_path_.peer_table().set_id(peer_, std::nullopt);
        data_path_.engine().on_unreachable(peer_, cause);
        peer_.is_wanted = false;
    }
    is_over_ = true;
}

std::string ConnectRace::describe() const
{
    std::string text;
    for (const Lane& lane : lanes_) {
        if (lane.attempt || !lane.failure.empty())
            append_item(
                text,
                concat(lane.route.text(), ": ", lane.failure.empty() ? "no answer" : lane.failure),
                "; ");
    }
    return text;
}

} // namespace weft
