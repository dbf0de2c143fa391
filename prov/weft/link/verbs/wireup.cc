#include "link/verbs/wireup.h"

#include <sodium.h>

#include "base/log.h"

namespace weft::verbs {
namespace {

using namespace std::chrono_literals;
using State = QueuePair::State;

// For a starter, before the next rail is tried beside it.
constexpr Duration head_start = 1s;
constexpr unsigned most_tries = 4;
constexpr Duration first_retry = 25ms;
constexpr Duration first_prompt = 100ms;
constexpr unsigned most_prompts = 2; // which the smallest window has credit for

std::string describe(const CmEvent& event)
{
    const rdma_cm_event_type type = event.event;
    const char* step = type == RDMA_CM_EVENT_ADDR_ERROR    ? "the peer's address cannot be resolved"
                       : type == RDMA_CM_EVENT_ROUTE_ERROR ? "there is no path to the peer"
                       : type == RDMA_CM_EVENT_REJECTED    ? "the request was rejected"
                                                           : rdma_event_str(type);
    return concat(
        step, " (",
        event.status < 0 ? describe_errno(-event.status) : concat("status ", event.status), ")");
}

} // namespace

void Wireup::Retire::operator()(Wireup* wireup) const noexcept
{
    std::unique_ptr<Wireup> owned{wireup};
    RdmaCm& cm = wireup->cm_;
    if (wireup->is_listening_)
        cm.expire(wireup->tokens_.request);
    try {
        if (wireup->is_held_by_kernel()) {
            wireup->qps_.abandon(cm.unread_counters);
            cm.linger(std::move(owned));
        }
    } catch (const std::bad_alloc&) { // NOLINT(bugprone-empty-catch): it waits here instead.
    }
}

bool Wireup::is_held_by_kernel() const
{
    return std::ranges::any_of(qps_.all(), [](const auto& qp) { return qp->is_held_by_kernel; });
}

// The token is no secret to a peer that has connected.
LoanKey::Epoch Wireup::epoch() const
{
    return load<LoanKey::Epoch>(tokens_.reply.data());
}

// ---- The handshake

void Wireup::listen()
{
    listed_ = cm_.listeners();
    if (listed_ == Rails{})
        throw Error(ENOLINK, "every port is down");
    for (std::size_t place = 0; place < most_rails; ++place)
        qps_.rails[place] = listed_[place].get() ? &cm_.rail_in(place) : nullptr;
    cm_.admit(tokens_.request, *this);
    is_listening_ = true;
}

void Wireup::connect(const Rails& theirs)
{
    listed_ = theirs;
    qps_.rails = cm_.pair_with(theirs);
    const Instant now = Clock::now();
    for (const bool is_suspect : {true, false}) {
        for (std::size_t place = most_rails; place-- > 0;) {
            if (qps_.rails[place] && qps_.rails[place]->is_suspect(now) == is_suspect)
                untried_.push_back(place);
        }
    }
    if (untried_.empty())
        qps_.note_fault(nullptr, "no port that is up here can reach one of the peer's");
}

// Null until a starter is open.
const Wireup::Attempt* Wireup::winner() const
{
    const auto found = std::ranges::find(attempts_, State::open,
                                         [](const Attempt& one) { return one.qp.state(); });
    return found == attempts_.end() ? nullptr : &*found;
}

Rails Wireup::address() const
{
    if (is_listening_)
        return listed_;
    Rails connected{};
    if (const Attempt* attempt = winner())
        connected[attempt->qp.place()] = listed_[attempt->qp.place()];
    return connected;
}

bool Wireup::is_ready(Instant now)
{
    on_timer(now);
    if (const Attempt* first = winner()) {
        for (auto slower = attempts_.begin(); &*slower != first; ++slower)
            slower->qp.rail().set_suspect(true);
        first->qp.rail().set_suspect(false);
        return true;
    }
    const auto is_connecting = [&] {
        return std::ranges::any_of(attempts_, &Attempt::is_connecting);
    };
    for (; !untried_.empty() && !is_held_by_kernel() && (now >= tries_next_at_ || !is_connecting());
         untried_.pop_back()) {
        launch(untried_.back(), QpRole::starter);
        // On iWARP the loser of a race could not be dropped.
        tries_next_at_ = qps_.rails[untried_.back()]->is_iwarp() ? never : now + head_start;
    }
    if (!is_connecting())
        throw Error(has_gone_unanswered_ ? ETIME : ENOLINK, qps_.fault());
    return false;
}

bool Wireup::was_reached()
{
    cm_.take_events();
    return !qps_.all().empty();
}

void Wireup::start(const Rails& confirmed)
{
    const auto named =
        std::ranges::find_if(confirmed, [](auto& rail) { return rail.get().has_value(); });
    const QueuePair* starter = qps_.find(named - confirmed.begin(), true);
    if (!starter)
        throw Error(ECONNABORTED, "it has connected by verbs to something else");
    if (!qps_.fault().empty())
        log::warn(concat("a connection has passed over one of its rails: ", qps_.fault()));
    // Hanging up is safest while the network works. Only on iWARP does that end the connection.
    attempts_.remove_if(
        [&](const Attempt& one) { return &one.qp != starter || !starter->rail().is_iwarp(); });
    qps_.start(starter->place());
    untried_ = decltype(untried_){};
    tries_next_at_ = {};
    if (!is_listening_) {
        prompts_at_ = Clock::now() + first_prompt;
        cm_.add_timer(*this);
    }
}

// siw overlooks a packet that comes just as it has accepted, until the next one does.
Instant Wireup::prompt_peer(Instant now)
{
    if (now < prompts_at_)
        return prompts_at_;
    if (qps_.has_ended() || qps_.starter().has_heard() || !qps_.starter().may_send(0))
        return prompts_at_ = never;
    QueuePair::Batch{qps_.starter()}.send(PacketKind::credit);
    return prompts_at_ = ++prompts_ < most_prompts ? now + head_start : never;
}

// ---- Widening

QpRole Wireup::deep_role_in(std::size_t place) const
{
    return place == qps_.starter().place() ? QpRole::main : QpRole::stripe;
}

Wireup::Widening Wireup::widen()
{
    const Instant now = Clock::now();
    if (now < tries_next_at_ || !qps_.starter().has_heard() || qps_.has_ended())
        return Widening::needs_nothing;
    tries_next_at_ = now + 3 * cm_.connect_time();
    if (is_listening_)
        return Widening::is_up_to_peer;

    for (std::size_t place = 0; place < most_rails; ++place) {
        QueuePair* earlier = qps_.find(place, false);
        if (!qps_.rails[place] || !qps_.rails[place]->is_up() ||
            (earlier && (earlier->state() != State::failed || earlier->is_held_by_kernel)))
            continue;
        if (earlier)
            discard(*earlier);
        launch(place, deep_role_in(place));
    }
    cm_.add_timer(*this); // librdmacm's first event will start that.
    return Widening::needs_nothing;
}

void Wireup::discard(QueuePair& qp)
{
    attempts_.remove_if([&](const Attempt& one) { return &one.qp == &qp; });
    qps_.remove(qp);
}

// ---- Connecting

void Wireup::launch(std::size_t place, QpRole role)
{
    const NoCancel no_cancel;
    Rail& rail = *qps_.rails[place];
    try {
        resolve(attempts_.emplace_back(*this, qps_.add(rail, place, role)));
    } catch (const Error& error) {
        qps_.is_started() ? log::warn(error.what()) : qps_.note_fault(&rail, error.what());
    }
}

void Wireup::resolve(Attempt& attempt)
{
    QueuePair& qp = attempt.qp;
    ++attempt.tries;
    attempt.retries_at = never;
    attempt.gives_up_at = Clock::now() + cm_.connect_time();
    try {
        attempt.id = cm_.resolve_address(qp.rail(), listed_[qp.place()].get().value(), attempt);
    } catch (const Error& error) {
        qp.fail(error.what());
    }
}

void Wireup::Attempt::on_event(const CmEvent& event)
{
    const bool was_held = std::exchange(qp.is_held_by_kernel, false);
    if (was_held && (!is_connecting() || wireup.qps_.has_ended())) {
        qp.halt();
        return id.reset();
    }
    try {
        if (is_connecting())
            wireup.advance(*this, event);
        else if (qp.rail().is_iwarp() && event.event != RDMA_CM_EVENT_ESTABLISHED)
            qp.fail(no_fault);
    } catch (const Error& error) {
        qp.fail(error.what());
    }
    // From now on the queue pair tells of faults, and the socket of the peer's end.
    if (!is_connecting() && wireup.qps_.is_started() && !qp.rail().is_iwarp())
        id.reset();
}

void Wireup::advance(Attempt& attempt, const CmEvent& event)
{
    QueuePair& qp = attempt.qp;
    attempt.gives_up_at = Clock::now() + cm_.connect_time();
    switch (event.event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        return cm_.resolve_route(*event.id, qp.rail());
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return cm_.connect(*event.id, qp, tokens_.request);
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_ESTABLISHED: // on iWARP
        if (!are_equal(event.private_data.token, tokens_.reply))
            throw Error(EACCES, "something else has answered");
        return cm_.establish(qp, event);
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
        return on_no_path(attempt, event);
    case RDMA_CM_EVENT_UNREACHABLE:
        attempt.gives_up_at = {};
        return;
    default:
        throw Error(ECONNREFUSED, describe(event));
    }
}

// When a large job starts, the subnet manager and ARP drop queries. Its ranks must not all ask
// again at once.
void Wireup::on_no_path(Attempt& attempt, const CmEvent& event)
{
    const Instant now = Clock::now();
    attempt.id.reset();
    if (attempt.tries == most_tries || now - attempt.began_at > cm_.connect_time())
        throw Error(EHOSTUNREACH, describe(event));
    const Duration pause = first_retry * (1 << 2 * (attempt.tries - 1));
    attempt.retries_at = now + pause / 2 + pause * randombytes_uniform(1024) / 1024;
}

Instant Wireup::on_timer(Instant now)
{
    const auto is_late = [&](const Attempt& one) {
        return one.is_connecting() && now >= one.gives_up_at;
    };
    if (std::ranges::any_of(attempts_, is_late))
        cm_.take_events(); // It may be this side that is slow.
    Instant next = std::min(prompt_peer(now), is_held_by_kernel() ? now + head_start : never);
    for (Attempt& attempt : attempts_) {
        if (is_late(attempt)) {
            attempt.qp.fail("the peer does not answer");
            attempt.qp.is_held_by_kernel ? attempt.qp.rail().set_suspect(true) : attempt.id.reset();
            has_gone_unanswered_ = true;
        } else if (attempt.is_connecting() && now >= attempt.retries_at) {
            resolve(attempt);
        }
        if (attempt.is_connecting())
            next = std::min({next, attempt.retries_at, attempt.gives_up_at});
    }
    return next;
}

// ---- Accepting

void Wireup::on_request(Rail& rail, CmId& id, const CmEvent& event)
{
    const std::size_t place = rail.index();
    const QpRole role = event.private_data.role;
    if (qps_.has_ended() || (role == QpRole::starter && qps_.is_started())) // It has lost a race.
        return;
    if (!qps_.rails[place] || role != (qps_.is_started() ? deep_role_in(place) : QpRole::starter))
        throw Error(EPROTO, "it asks for a queue pair out of turn");
    if (QueuePair* earlier = qps_.find(place, role == QpRole::starter)) {
        if (earlier->state() == State::open)
            throw Error(EISCONN, "that rail is connected already");
        discard(*earlier);
    }

    Attempt& attempt = attempts_.emplace_back(*this, qps_.add(rail, place, role));
    try {
        cm_.accept(attempt.qp, event, tokens_.reply);
    } catch (const Error& error) {
        attempt.qp.fail(error.what());
        throw;
    }
    id->context = static_cast<CmEventHandler*>(&attempt);
    attempt.id = std::move(id);
}

} // namespace weft::verbs
