#include "link/tcp/failover.h"

namespace weft::tcp {
namespace {

bool shows_outage(const Error& error)
{
    return error.code() == EHOSTUNREACH || error.code() == ENETUNREACH || error.code() == ETIMEDOUT;
}

} // namespace

// The Keepalive ends a stall of the primary that nothing cures.
void Failover::on_primary_stalled(Duration round_trip, Instant now)
{
    const std::span<const SocketAddress> addresses = sink().addresses_of(connection_.peer());
    if (addresses.size() > 1 && try_start_round(round_trip, now)) {
        for (const SocketAddress& address : addresses.subspan(1))
            probe(address, false);
    }
}

// The primary is the way out, unless its path is down as well. So any other outcome there will do,
// such as a refusal, or a lack of descriptors that closing the subflows would mend.
void Failover::on_subflow_stalled(Duration round_trip, Instant now)
{
    const Duration timeout = sink().user_of(connection_.peer()).settings.timeout;
    has_way_out_ |= now - stalled_since_ >= patience_for(timeout);
    if (!try_start_round(round_trip, now))
        return;
    bool is_home = true;
    for (const SocketAddress& address : sink().addresses_of(connection_.peer()))
        probe(address, std::exchange(is_home, false));
}

bool Failover::try_start_round(Duration round_trip, Instant now)
{
    if (now < next_round_)
        return false;
    probes_.clear();
    if (!SocketQuota::has_room_for_probe())
        return false;
    next_round_ = now + std::chrono::seconds{1} + 4 * round_trip;
    return true;
}

void Failover::probe(const SocketAddress& address, bool takes_any_answer)
{
    const auto on_end = [this, takes_any_answer](const Fd&, const Error* error) {
        if (!error || (takes_any_answer && !shows_outage(*error))) {
            has_way_out_ = true;
            on_way_out_();
        }
    };
    try {
        std::unique_ptr<Join> join =
            sink().start_join(connection_.peer(), address, {JoinTicket::Use::probe}, on_end);
        probes_.emplace_back().join = std::move(join);
    } catch (const Error& error) {
        on_end({}, &error);
    }
}

} // namespace weft::tcp
