#include "link/tcp/stripe_writer.h"

namespace weft::tcp {
namespace {

constexpr std::size_t stripes_per_write = 2 * most_subflows;

} // namespace

StripeWriter::StripeWriter(Outlet& primary, Outlet& map, StreamPosition position, Sizes sizes)
    : sizes_(sizes), lanes_{{SubflowId::primary, &primary, true, position}}, map_{{}, &map},
      position_(position), runs_{{position, SubflowId::primary, position, 0}}
{
    unlisted_.reserve(stripes_per_write);
}

// ---- Subflows

void StripeWriter::add(SubflowId subflow, Outlet& outlet)
{
    lanes_.push_back({subflow, &outlet});
}

void StripeWriter::remove(SubflowId subflow)
{
    std::erase_if(lanes_, [&](const Lane& lane) { return lane.id == subflow; });
}

const StripeWriter::Lane* StripeWriter::find(SubflowId subflow) const
{
    const auto found = std::ranges::find(lanes_, subflow, &Lane::id);
    return found == lanes_.end() ? nullptr : &*found;
}

StripeWriter::Lane* StripeWriter::find(SubflowId subflow)
{
    return const_cast<Lane*>(std::as_const(*this).find(subflow));
}

bool StripeWriter::has_other_lanes() const
{
    return std::any_of(lanes_.begin() + 1, lanes_.end(), std::mem_fn(&Lane::is_in_use));
}

// For a stripe.
bool StripeWriter::is_usable(const Lane& lane) const
{
    return lane.is_in_use && (lane.id != SubflowId::primary || !(is_plain_ || awaits_receipt_));
}

bool StripeWriter::waits_for(SubflowId subflow) const
{
    const bool would_be_plain = is_plain_ || (!awaits_receipt_ && !has_other_lanes());
    return !waits_for_map() &&
           (would_be_plain ? subflow == SubflowId::primary : is_usable(*find(subflow)));
}

// ---- Writing

// A short message that follows no other is spared the map's system calls.
bool StripeWriter::should_stripe(const Outbox& outbox) const
{
    const std::size_t in_flight = outbox.sent() - outbox.released();
    return has_other_lanes() && (outbox.sendable() >= sizes_.smallest_stripe ||
                                 in_flight >= (is_plain_ ? 2 : 1) * sizes_.smallest_stripe);
}

std::size_t StripeWriter::write(BufferView bytes, const Outbox& outbox)
{
    while (!runs_.empty() && runs_.front().end <= outbox.released()) {
        transmitted_ = runs_.front().end;
        runs_.pop_front();
    }
    if (!unlisted_.empty()) {
        if (const std::size_t listed = write_map(); listed > 0 || !unlisted_.empty())
            return listed;
    }
    if (!should_stripe(outbox) && !awaits_receipt_)
        return try_make_plain() ? write_plainly(bytes) : 0;
    write_stripes(bytes, outbox.sendable());
    const std::size_t listed = write_map();
    // New subflows may have no room yet.
    return is_plain() ? write_plainly(bytes) : listed;
}

bool StripeWriter::try_make_plain()
{
    if (!is_plain_ && !awaits_receipt_ && unlisted_.empty()) {
        unlisted_.push_back({position_, 0, SubflowId::primary});
        is_plain_ = true;
    }
    if (is_plain_)
        write_map();
    return is_plain();
}

std::size_t StripeWriter::write_plainly(BufferView bytes)
{
    Lane& primary = lanes_.front();
    Run& run = runs_.emplace_back();
    const std::size_t taken = primary.outlet->send(bytes.pieces);
    run = {position_ += taken, primary.id, primary.written += taken, map_.written};
    if (taken == 0)
        runs_.pop_back();
    return taken;
}

void StripeWriter::write_stripes(BufferView bytes, std::size_t backlog)
{
    const auto in_use =
        static_cast<std::size_t>(std::ranges::count(lanes_, true, &Lane::is_in_use));
    const std::size_t share = std::clamp(backlog / std::max<std::size_t>(in_use, 1),
                                         sizes_.smallest_stripe, sizes_.largest_stripe);
    Cursor rest{bytes};
    for (std::size_t in_vain = 0;
         rest.remaining() > 0 && in_vain < lanes_.size() && unlisted_.size() < stripes_per_write;) {
        Lane& lane = lanes_[turn_ % lanes_.size()];
        const std::size_t offered = std::min(
            rest.remaining(), std::max(share - std::min(share, taken_in_turn_), share / 4));
        const std::size_t taken = is_usable(lane) ? write_stripe(lane, rest, offered) : 0;
        rest.skip(taken);
        taken_in_turn_ += taken;
        in_vain = taken < offered ? in_vain + 1 : 0;
        if (taken < offered || taken_in_turn_ >= share) {
            ++turn_;
            taken_in_turn_ = 0;
        }
    }
}

std::size_t StripeWriter::write_stripe(Lane& lane, const Cursor& rest, std::size_t most)
{
    std::array<iovec, 64> storage;
    const BufferView bytes = rest.peek(most, storage);
    Run& run = runs_.emplace_back();
    const std::size_t taken = lane.outlet->send(bytes.pieces);
    if (taken == 0) {
        runs_.pop_back();
        return 0;
    }
    unlisted_.push_back({position_, static_cast<std::uint32_t>(taken), lane.id});
    awaits_receipt_ |= std::exchange(is_plain_, false);
    run = {position_ += taken, lane.id, lane.written += taken,
           map_.written + unlisted_.size() * sizeof(Stripe)};
    return taken;
}

// Returns how many of the stream's bytes the stripes hold that are now in the map.
std::size_t StripeWriter::write_map()
{
    if (unlisted_.empty())
        return 0;
    const MutableBytes rest =
        std::as_writable_bytes(std::span{unlisted_}).subspan(listed_of_first_);
    const iovec piece{rest.data(), rest.size()};
    const std::size_t taken = map_.outlet->send({&piece, 1});
    map_.written += taken;
    listed_of_first_ += taken;

    std::size_t size = 0;
    auto first = unlisted_.begin();
    for (; listed_of_first_ >= sizeof(Stripe); listed_of_first_ -= sizeof(Stripe))
        size += first++->size;
    unlisted_.erase(unlisted_.begin(), first);
    return size;
}

// ---- What has left

bool StripeWriter::Lane::has_sent(std::uint64_t count)
{
    if (sent < count)
        sent = written - std::min<std::uint64_t>(outlet->unsent(), written);
    return sent >= count;
}

StreamPosition StripeWriter::transmitted()
{
    for (; !runs_.empty(); runs_.pop_front()) {
        const Run& run = runs_.front();
        Lane* lane = find(run.subflow);
        if (!map_.has_sent(run.map_end))
            break;
        if (lane && !lane->has_sent(run.subflow_end))
            return std::max(transmitted_,
                            run.end - std::min(run.end, run.subflow_end - lane->sent));
        transmitted_ = run.end;
    }
    return transmitted_;
}

} // namespace weft::tcp
