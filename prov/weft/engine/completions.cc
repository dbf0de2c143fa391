#include "engine/completions.h"

namespace weft {

Completions::Completions() : ring_(std::make_unique_for_overwrite<Completion[]>(mask_ + 1)) {}

void Completions::pass_limit()
{
    if (unread() > mask_)
        resize(2 * (mask_ + 1));
    limit_ = mask_ + 1;
    on_ready();
}

void Completions::trim()
{
    if (!is_large() || unread() > large_capacity / 4)
        return;
    resize(large_capacity / 2);
    limit_ = std::min(limit_, mask_ + 1);
}

void Completions::resize(std::size_t capacity)
{
    const std::size_t mask = capacity - 1;
    auto ring = std::make_unique_for_overwrite<Completion[]>(mask + 1);
    for (std::size_t i = popped_; i != pushed_; ++i)
        ring[i & mask] = ring_[i & mask_];
    ring_ = std::move(ring);
    mask_ = mask;
}

void Completions::fail(Failure failure)
{
    failures_.push_back({pushed_, std::move(failure)});
    first_failure_ = failures_.front().after;
    limit_ = mask_ + 1;
    on_ready();
}

std::optional<Failure> Completions::pop_failure()
{
    if (first_failure_ != popped_)
        return std::nullopt;
    Failure failure = std::move(failures_.front().failure);
    failures_.pop_front();
    first_failure_ = failures_.empty() ? none : failures_.front().after;
    return failure;
}

} // namespace weft
