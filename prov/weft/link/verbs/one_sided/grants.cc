#include "link/verbs/one_sided/grants.h"

namespace weft::verbs {

namespace {

// This makes mlx5 do without its locks.
bool may_post_from_any_thread()
{
    const char* value = std::getenv("MLX5_SINGLE_THREADED");
    return !value || value != std::string_view{"1"};
}

} // namespace

// ---- Suspensions

void Grants::engage() noexcept
{
    std::uint64_t state = state_;
    if (state % 2 == 1 && state_.compare_exchange_strong(state, state + 1))
        qps_.starter().post_suspension(state + 1);
}

void Grants::await(Instant deadline) noexcept
{
    const std::uint64_t state = state_;
    while (state % 2 == 0 && state == state_ && state != unanswered_ &&
           !qps_.starter().has_echo()) {
        if (Clock::now() >= deadline)
            unanswered_ = state;
        std::this_thread::yield();
    }
}

// The monitor either finds the new state and suspends again, or has moved its activity by then.
bool Grants::try_resume(const std::function<void()>& review)
{
    if (qps_.has_ended() || !qps_.starter().try_enable_suspensions())
        return false;
    if (state_ == 0 && !monitor_ && may_post_from_any_thread() && (monitor_ = regions_.monitor()))
        monitor_->add(*this);
    const std::uint64_t state = state_;
    const bool is_suspended = state % 2 == 0;
    // A peer that does not read is owed one resumption, not a pile.
    if (is_suspended && state > 0 && (is_engaging() || sender_.has_control(PacketKind::resumption)))
        return false;
    if (is_suspended) {
        qps_.starter().forget_echo();
        state_ = state + 1;
    }
    review();
    if (is_suspended && state > 0)
        sender_.queue_control(PacketKind::resumption, bytes_of(state));
    return true;
}

void Grants::stand_down()
{
    if (MemoryMonitor* monitor = std::exchange(monitor_, nullptr))
        monitor->remove(*this);
}

// ---- Grants

void Grants::share(const SharedRegion& region)
{
    // A peer that never confirms could otherwise make the revocations pile up.
    if (granted_.contains(region.key) || granted_.size() == most_grants ||
        revoked_.size() > most_grants || qps_.has_ended())
        return;
    if (const auto pinned = regions_.pin(region, qps_)) {
        granted_.emplace(region.key, pinned);
        sender_.queue_control(PacketKind::grant,
                              bytes_of(PinnedRegions::grant(region, *pinned, qps_)));
    }
}

void Grants::revoke(std::uint64_t key)
{
    if (auto granted = granted_.extract(key)) {
        revoked_.push_back({key, std::move(granted.mapped())});
        sender_.queue_control(PacketKind::revocation, bytes_of(key));
    }
}

void Grants::on_confirmation(std::uint64_t revocations)
{
    if (qps_.has_ended())
        return;
    if (revocations - confirmed_ > revoked_.size())
        throw Error(EPROTO, "it confirmed revocations that were not sent to it");
    for (; confirmed_ < revocations; ++confirmed_) {
        dead_ -= revoked_.front().region ? 0 : 1;
        revoked_.pop_front();
    }
}

bool Grants::keeps_alive(std::uint64_t key) const
{
    return std::ranges::any_of(
        revoked_, [&](const Revoked& revoked) { return revoked.key == key && revoked.region; });
}

void Grants::let_die(std::uint64_t key)
{
    for (Revoked& revoked : revoked_) {
        if (revoked.key == key && std::exchange(revoked.region, nullptr))
            ++dead_;
    }
}

void Grants::drop_all()
{
    granted_.clear();
    revoked_.clear();
    dead_ = 0;
}

} // namespace weft::verbs
