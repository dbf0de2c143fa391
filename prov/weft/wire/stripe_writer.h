// Deals a stream out to subflows, and writes the map. It does no I/O itself. wire/stripe.h has the
// protocol.
//
// The reader takes the stripes in order, so one that is late holds up all behind it. Each goes to
// the subflow that would deliver it first, by the length of its queue and how fast that drains.
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "base/os/clock.h"
#include "wire/drain_rate.h"
#include "wire/outbox.h"
#include "wire/stripe.h"

namespace weft {

// The sending end of a connection.
class Outlet {
public:
    // Returns how many bytes it has taken.
    virtual std::size_t send(std::span<const iovec> pieces) = 0;
    // Of those that it has taken, the last so many would be lost if this process ended.
    virtual std::size_t unsent() const = 0;
    // The last so many have yet to reach the peer's host.
    virtual std::size_t unacknowledged() const = 0;

protected:
    ~Outlet() = default;
};

class StripeWriter {
public:
    struct Shape {
        double bytes_per_second; // of the primary so far
        Duration round_trip;
        // A backlog of this much is striped. So is a trickle that leaves twice as much in flight.
        std::size_t smallest_stripe = 32_KiB;
        std::size_t largest_stripe = 256_KiB;
    };

    StripeWriter(Outlet& primary, Outlet& map, StreamPosition position, Shape shape);

    // It starts out unused.
    void add(SubflowId subflow, Outlet& outlet);
    // Once all that it has taken has reached the peer's host.
    void remove(SubflowId subflow);
    // The primary is in use anyway while no other is.
    void set_in_use(SubflowId subflow, bool is_in_use) { find(subflow)->is_in_use = is_in_use; }

    // `bytes` are the outbox's next. Returns how many to mark as sent, which may include some that
    // were offered to an earlier call. If this throws, it has taken none.
    std::size_t write(BufferView bytes, const Outbox& outbox, Instant now);
    // Looks at the subflows' queues, unless it has just done so. Writing does that too, but it is
    // after a message's last write that a slow subflow shows.
    void observe(Instant now);
    bool has_queues() const { return has_queues_; }
    // Makes the stream plain if it can. Returns whether the map has no more to say.
    bool try_make_plain();
    bool is_plain() const { return is_plain_ && unlisted_.empty(); }

    bool awaits_receipt() const { return awaits_receipt_; }
    void on_receipt() { awaits_receipt_ = false; }

    // After a short write: whose room would let it go on.
    bool waits_for_map() const { return !unlisted_.empty(); }
    bool waits_for(SubflowId subflow) const;

    // How much of the stream would still arrive if this process ended.
    StreamPosition transmitted();
    // What that subflow has taken since the last call.
    std::uint64_t take_carried(SubflowId subflow)
    {
        Lane& lane = *find(subflow);
        return lane.written - std::exchange(lane.counted, lane.written);
    }

private:
    struct Lane {
        // Whether the first `count` of the bytes that it has taken have left.
        bool has_sent(std::uint64_t count);

        SubflowId id;
        Outlet* outlet;
        DrainRate rate;
        bool is_in_use = false;
        std::uint64_t written = 0;
        bool is_full = false; // at the last write
        std::uint64_t acknowledged = written;
        std::uint64_t counted = written;
        std::uint64_t sent = 0; // This and `acknowledged` are as last seen.
    };

    // A run of the stream that may not have left yet.
    struct Run {
        StreamPosition end;
        SubflowId subflow;
        std::uint64_t subflow_end; // counts of the bytes that the subflow and the map must send
        std::uint64_t map_end;
    };

    struct Choice {
        Lane* lane = nullptr; // null if it is better to wait
        std::size_t size = 0;
    };

    Lane* find(SubflowId subflow);
    const Lane* find(SubflowId subflow) const;
    bool has_other_lanes() const;
    bool should_stripe(const Outbox& outbox) const;
    std::size_t write_plainly(BufferView bytes);
    DrainRate::Seconds memory() const;
    double fastest() const;
    Choice choose(std::size_t share);
    Lane* first_with_room();
    void write_stripes(BufferView bytes, std::size_t backlog);
    std::size_t write_stripe(Lane& lane, const Cursor& rest, std::size_t most);
    std::size_t write_map();

    Shape shape_;
    std::vector<Lane> lanes_; // the primary first
    Lane map_;
    Instant observed_at_;
    StreamPosition position_; // of the next stripe
    // The reader cannot have these, so their bytes do not count as sent yet.
    std::vector<Stripe> unlisted_;
    std::size_t listed_of_first_ = 0; // in bytes
    std::deque<Run> runs_;
    StreamPosition transmitted_ = 0;
    bool is_plain_ = true;
    bool awaits_receipt_ = false;
    bool is_striping_ = false;  // at the last write
    bool has_queues_ = false;   // of stripes, at the last look
    bool has_run_full_ = false; // which ended for lack of room
};

} // namespace weft
