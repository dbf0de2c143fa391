// What the tests of counters, triggered operations and deferred work share.
#pragma once

#include "support/window.h"

#include <rdma/fi_trigger.h>

#include <cstring>

namespace weft::test {

// Waits until the counter has come this far, and fails if it has gone further.
inline void check_counts(fid_cntr* counter, std::uint64_t successes, std::uint64_t errors = 0,
                         Where where = {})
{
    wait_until(
        [&] { return fi_cntr_read(counter) >= successes && fi_cntr_readerr(counter) >= errors; },
        where);
    const std::pair counts{fi_cntr_read(counter), fi_cntr_readerr(counter)};
    if (counts != std::pair{successes, errors}) {
        fail("counted " + std::to_string(counts.first) + " successes and " +
                 std::to_string(counts.second) + " errors",
             where);
    }
}

// Gives an enum a value that these headers may not know.
template <class Enum>
void set_raw(Enum& field, unsigned value)
{
    std::memcpy(&field, &value, sizeof field);
}

inline std::uint64_t& cell_of(std::span<std::uint8_t> bytes, std::size_t index = 0)
{
    return reinterpret_cast<std::uint64_t*>(bytes.data())[index];
}

inline void need_triggered_receives()
{
    skip_if_built_as(Build::shared, "a shared receive context takes no triggered receive");
}

struct When {
    fid_cntr* counter;
    std::size_t threshold;
};

// Polls an endpoint in its place, since a triggered operation's context cannot be an Op. In the end
// it closes the endpoint, so that nothing still waits on its counters.
class Triggering final : public Polled {
public:
    explicit Triggering(Endpoint& endpoint) : endpoint_{endpoint} { endpoint.detach(); }
    ~Triggering() override { endpoint_.close(); }

    fid_cntr* open_counter()
    {
        return counters_.emplace_back(endpoint_.domain().open_counter()).get();
    }

    // Makes the operation's context. No other thread may be polling.
    fi_triggered_context* context(Op& op, When when)
    {
        fi_triggered_context& made = contexts_.emplace_back();
        made.event_type = FI_TRIGGER_THRESHOLD;
        made.trigger.threshold = {when.counter, when.threshold};
        owners_[&made] = &op;
        return &made;
    }

    // Through fi_tsendmsg and fi_trecvmsg, whose result they return.
    ssize_t try_send(Op& op, fi_addr_t peer, void* context, const Envelope& envelope = {}) const
    {
        return call(fi_tsendmsg, endpoint_.ep(), op, peer, context, envelope);
    }

    ssize_t try_receive(Op& op, fi_addr_t peer, void* context, const Envelope& envelope = {}) const
    {
        return call(fi_trecvmsg, endpoint_.rx(), op, peer, context, envelope);
    }

    Op& send(When when, fi_addr_t to, std::size_t size, const Envelope& envelope = {})
    {
        Op& op = endpoint_.outgoing(size);
        CHECK_EQ(try_send(op, to, context(op, when), envelope), 0);
        return op;
    }

    Op& receive(When when, std::size_t capacity, const Envelope& envelope = {})
    {
        Op& op = endpoint_.incoming(capacity);
        CHECK_EQ(try_receive(op, envelope.source, context(op, when), envelope), 0);
        return op;
    }

    void poll() override
    {
        fi_cq_err_entry entry{}; // Every format is a prefix of this one.
        ssize_t result = fi_cq_read(endpoint_.send_cq(), &entry, 1);
        if (result == -FI_EAVAIL)
            result = fi_cq_readerr(endpoint_.send_cq(), &entry, 0);
        if (result == -FI_EAGAIN)
            return;
        CHECK_EQ(result, 1);
        CHECK(entry.op_context != nullptr);
        const auto owner = owners_.find(entry.op_context);
        Op* op = owner != owners_.end() ? owner->second : static_cast<Op*>(entry.op_context);
        op->on_completion({entry, FI_ADDR_NOTAVAIL, {}});
    }

private:
    using TaggedCall = ssize_t (*)(fid_ep*, const fi_msg_tagged*, std::uint64_t);

    static ssize_t call(TaggedCall tagged_call, fid_ep* ep, Op& op, fi_addr_t peer, void* context,
                        const Envelope& envelope)
    {
        const iovec piece{op.data(), op.size()};
        const fi_msg_tagged msg{&piece, nullptr, 1, peer, envelope.tag, 0, context, 0};
        return tagged_call(ep, &msg, flags_of(envelope) | FI_TRIGGER);
    }

    Endpoint& endpoint_;
    std::vector<Owned<fid_cntr>> counters_;
    std::deque<fi_triggered_context> contexts_;
    std::map<const void*, Op*> owners_;
};

} // namespace weft::test
