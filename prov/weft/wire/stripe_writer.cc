#include "wire/stripe_writer.h"

namespace weft {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t stripes_per_write = 2 * most_subflows;
// Each look costs a system call for each subflow.
constexpr Duration between_looks = 100us;
// While the best subflow is full, another may deliver this much later than that would. So one that
// is in slow start can grow.
constexpr double most_lateness = 1.5;
constexpr Duration slack = 250us;
constexpr double initial_window = 14e3; // of TCP

} // namespace

StripeWriter::StripeWriter(Outlet& primary, Outlet& map, StreamPosition position, Shape shape)
    : shape_(shape),
      lanes_{{SubflowId::primary, &primary, {shape.bytes_per_second, memory()}, true, position}},
      map_{{}, &map, {0, memory()}},
      position_(position), runs_{{position, SubflowId::primary, position, 0}}
{
    unlisted_.reserve(stripes_per_write);
}

// ---- Subflows

void StripeWriter::add(SubflowId subflow, Outlet& outlet)
{
    const DrainRate::Seconds round_trip = std::max(shape_.round_trip, between_looks);
    lanes_.push_back({subflow,
                      &outlet,
                      {std::min(initial_window / round_trip.count(), fastest() / 4), memory()}});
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

bool StripeWriter::waits_for(SubflowId subflow) const
{
    if (waits_for_map() || (subflow == SubflowId::primary && awaits_receipt_))
        return false;
    if (!has_other_lanes() || !is_striping_)
        return subflow == SubflowId::primary;
    const Lane& lane = *find(subflow);
    return lane.is_in_use && (lane.is_full || !has_run_full_) &&
           (subflow != SubflowId::primary || !is_plain_);
}

// ---- Choosing

DrainRate::Seconds StripeWriter::memory() const
{
    return std::max<Duration>(20ms, 2 * shape_.round_trip);
}

double StripeWriter::fastest() const
{
    double most = 0;
    for (const Lane& lane : lanes_)
        most = std::max(most, lane.rate.bytes_per_second());
    return most;
}

void StripeWriter::observe(Instant now)
{
    if (now - observed_at_ < between_looks)
        return;
    const Duration time = now - std::exchange(observed_at_, now);
    const double limit = fastest();
    has_queues_ = false;
    for (Lane& lane : lanes_) {
        const std::uint64_t queued = lane.written - lane.acknowledged;
        const std::uint64_t left =
            queued > 0 ? std::min<std::uint64_t>(lane.outlet->unacknowledged(), queued) : 0;
        // A plain stream is not watched between writes, and may have been idle for long.
        if (queued > 0 && (is_striping_ || time < memory()))
            lane.rate.on_drained(queued - left, time, left == 0);
        else if (is_striping_)
            lane.rate.on_unused(time, limit);
        lane.acknowledged = lane.written - left;
        has_queues_ |= left > 0;
    }
}

// The fastest subflow would get `share` bytes.
StripeWriter::Choice StripeWriter::choose(std::size_t share)
{
    const double limit = fastest();
    auto earliest = DrainRate::Seconds::max();
    auto earliest_with_room = earliest;
    Choice choice;
    for (Lane& lane : lanes_) {
        if (!lane.is_in_use)
            continue;
        const double part = std::max(lane.rate.bytes_per_second() / limit, 1.0 / 16);
        const auto size = static_cast<std::size_t>(static_cast<double>(share) * part) + 1;
        const DrainRate::Seconds done = lane.rate.time_for(lane.written - lane.acknowledged + size);
        earliest = std::min(earliest, done);
        if (!lane.is_full && done < earliest_with_room) {
            earliest_with_room = done;
            choice = {&lane, size};
        }
    }
    return choice.lane && earliest_with_room <= earliest * most_lateness + slack ? choice
                                                                                 : Choice{};
}

// ---- Writing

// A short message that follows no other is spared the map's system calls.
bool StripeWriter::should_stripe(const Outbox& outbox) const
{
    const std::size_t in_flight = outbox.sent() - outbox.released();
    return has_other_lanes() && (outbox.sendable() >= shape_.smallest_stripe ||
                                 in_flight >= (is_plain_ ? 2 : 1) * shape_.smallest_stripe);
}

std::size_t StripeWriter::write(BufferView bytes, const Outbox& outbox, Instant now)
{
    while (!runs_.empty() && runs_.front().end <= outbox.released()) {
        transmitted_ = runs_.front().end;
        runs_.pop_front();
    }
    if (!unlisted_.empty()) {
        if (const std::size_t listed = write_map(); listed > 0 || !unlisted_.empty())
            return listed;
    }
    const bool stripes = should_stripe(outbox) || awaits_receipt_;
    if (stripes || outbox.sendable() >= shape_.smallest_stripe)
        observe(now);
    if (!stripes) {
        is_striping_ = has_queues_ = false;
        return try_make_plain() ? write_plainly(bytes) : 0;
    }
    is_striping_ = has_queues_ = true;
    write_stripes(bytes, outbox.sendable());
    return write_map();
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
    // Two stripes each, so that the second can make up for a wrong guess.
    const std::size_t share =
        std::clamp(backlog / (2 * lanes_.size()), shape_.smallest_stripe, shape_.largest_stripe);
    for (Lane& lane : lanes_)
        lane.is_full = false;
    has_run_full_ = false;
    for (Cursor rest{bytes}; rest.remaining() > 0 && unlisted_.size() < stripes_per_write;) {
        lanes_.front().is_full |= is_plain_ || awaits_receipt_;
        Choice choice = choose(share);
        if (!choice.lane && is_plain_) // It takes a stripe to get a receipt.
            choice = {first_with_room(), shape_.smallest_stripe / 8};
        has_run_full_ = !choice.lane;
        if (has_run_full_)
            return;
        const std::size_t offered = std::min(rest.remaining(), choice.size);
        const std::size_t taken = write_stripe(*choice.lane, rest, offered);
        choice.lane->is_full = taken < offered;
        rest.skip(taken);
    }
}

StripeWriter::Lane* StripeWriter::first_with_room()
{
    const auto found = std::ranges::find_if(
        lanes_, [](const Lane& lane) { return lane.is_in_use && !lane.is_full; });
    return found == lanes_.end() ? nullptr : &*found;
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

} // namespace weft
