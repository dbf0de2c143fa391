#include "worker/backlog_review.h"

#include "base/log.h"

namespace weft {
namespace {

// So a sender's first overcommit comes after half a second, and slow ones a second apart.
constexpr std::chrono::milliseconds review_period{25};

std::atomic<std::size_t> endpoints_in_process{0};

} // namespace

BacklogReview::BacklogReview(PollSet::Member& endpoint, Domain domain)
    : endpoint_(endpoint), regions_(domain.regions)
{
    activity_.has_automatic_progress = domain.has_automatic_progress;
    ++endpoints_in_process;
}

BacklogReview::~BacklogReview()
{
    --endpoints_in_process;
}

Instant BacklogReview::advance(Instant now)
{
    Engine& engine = endpoint_.engine();
    Receiver& receiver = engine.receiver();
    Backlog& backlog = receiver.backlog();
    if (is_running() && now < next_)
        return next_;
    if (!backlog.is_holding_back() && !(is_running() && receiver.completions().is_large()))
        return next_ = never;
    next_ = now + review_period;

    const PollSet& set = endpoint_.poll_set();
    activity_.is_polling =
        std::exchange(polls_seen_, set.polls()) != set.polls() || set.is_awaited();
    activity_.may_wait_otherwise |= engine.sender().has_rendezvous() ||
                                    engine.dispatcher().has_waiting() || !regions_.empty() ||
                                    endpoints_in_process.load(std::memory_order_relaxed) > 1;
    receiver.review_backlog(activity_);
    receiver.completions().trim();
    activity_.may_wait_otherwise = false;

    const Peer* held = backlog.held().front();
    if (held && held->receiver.backlog.untaken_reviews * review_period >= endpoint_.timeout() &&
        !std::exchange(has_complained_, true)) {
        log::notice(concat(held->label(), ": is held back, since its messages fill the room of ",
                           "FI_WEFT_UNEXPECTED_MAX, and none has been received for ",
                           endpoint_.timeout()));
    }
    return next_;
}

} // namespace weft
