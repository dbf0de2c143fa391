#include "link/tcp/socket_set.h"

#include "base/os/timer_fd.h"

namespace weft::tcp {
namespace {

using namespace std::chrono_literals;

constexpr Duration cold_interval = 4us;
// While some connections are in use, and the others have long had nothing.
constexpr Duration quiet_interval = 16us;
constexpr unsigned looks_until_quiet = 64;
constexpr std::size_t most_hot = 3;
constexpr std::uint16_t polls_to_cool = 4096;
constexpr Duration review_period = 200ms;

} // namespace

SocketSet::Member::Member(SocketSet& set, Peer& peer, bool is_local)
    : Connection(set, peer, is_local), ListHook<Reviewed>{}
{}

SocketSet::Member::~Member()
{
    std::erase(set().hot_, this);
    set().reviewed_.exclude(*this);
}

SocketSet::SocketSet(const LinkType& type, const LinkContext& context)
    : Link(type, context), staging_(std::make_unique_for_overwrite<std::byte[]>(staging_size))
{
    hot_.reserve(most_hot);
}

std::unique_ptr<Connection> SocketSet::connect(ConnectParams params)
{
    return make_socket(*this, params);
}

// ---- Polling

bool SocketSet::poll(bool shares_time)
{
    ++polls_;
    bool has_received = false;
    for (std::size_t i = hot_.size(); i-- > 0;) {
        Member& member = *hot_[i];
        if (member.receive()) {
            member.idle_polls_ = 0;
            has_received = true;
        } else if (++member.idle_polls_ == polls_to_cool) {
            cool(member);
        }
    }
    if (hot_.size() < connection_count() && cold_are_due(shares_time)) {
        for (Connection* connection : cold_.ready()) {
            auto& member = static_cast<Member&>(*connection);
            has_received |= member.receive();
            warm(member);
            looks_in_vain_ = 0;
        }
    }
    return has_received;
}

void SocketSet::set_may_block(bool may_block)
{
    while (may_block && !hot_.empty())
        cool(*hot_.back());
    may_block_ = may_block;
}

void SocketSet::park_quiet()
{
    for (std::size_t i = hot_.size(); i-- > 0;) {
        if (std::exchange(hot_[i]->idle_polls_, polls_to_cool / 2) >= polls_to_cool / 2)
            cool(*hot_[i]);
    }
}

bool SocketSet::cold_are_due(bool shares_time)
{
    if (hot_.empty() && !shares_time)
        return true;
    const Instant now = Clock::now();
    const bool are_quiet = !hot_.empty() && looks_in_vain_ == looks_until_quiet;
    if (now - cold_polled_at_ < (are_quiet ? quiet_interval : cold_interval))
        return false;
    looks_in_vain_ = std::min(looks_in_vain_ + 1, looks_until_quiet);
    cold_polled_at_ = now;
    return true;
}

void SocketSet::warm(Member& member)
{
    if (hot_.size() == most_hot || may_block_ || member.is_hot_)
        return;
    member.is_hot_ = true;
    member.idle_polls_ = 0;
    hot_.push_back(&member);
    member.watch();
}

void SocketSet::cool(Member& member)
{
    member.is_hot_ = false;
    std::erase(hot_, &member);
    member.watch();
}

// ---- Reviews

// The progress thread's own schedule cannot be changed without waking it.
void SocketSet::prepare_reviews()
{
    if (!timer_)
        timer_.emplace(control(), open_timer(), EPOLLIN, [this] { review_all(); });
}

void SocketSet::set_timer(Instant when) noexcept
{
    if (when == never)
        stop_timer(timer_->fd());
    else
        start_timer(timer_->fd(), when - Clock::now());
}

void SocketSet::schedule(Member& member) noexcept
{
    reviewed_.push_back(member);
    if (next_periodic_ == never)
        set_timer(next_periodic_ = Clock::now() + review_period);
}

void SocketSet::hurry(Member& member) noexcept
{
    ask_for_review(member);
    set_timer({});
}

void SocketSet::review_all()
{
    const Instant now = Clock::now();
    const bool is_periodic = now >= next_periodic_;
    if (is_periodic)
        next_periodic_ = reviewed_.empty() && due_.empty() ? never : now + review_period;
    set_timer(next_periodic_);

    while (Member* member = reviewed_.front()) {
        reviewed_.remove(*member);
        due_.push_back(*member);
    }
    while (Member* member = due_.front()) {
        due_.remove(*member);
        member->review(now, is_periodic);
    }
}

} // namespace weft::tcp
