#include "cm/resume_state.h"

#include <algorithm>

namespace weft {

void ResumeState::learn_addresses(const Greeting& greeting, const FarEnd& far_end,
                                  std::optional<SocketAddress> target)
{
    std::vector<IpAddress> listed = greeting.host.addresses();
    const std::optional<IpAddress> origin = target ? target->ip : far_end.ip;
    if (!origin || (!target && greeting.port == 0))
        return;
    const bool is_listed = std::erase(listed, *origin) > 0;
    if (!target && !is_listed && is_first_address_sure)
        return;
    if (!far_end.is_within_host)
        std::erase_if(listed, std::mem_fn(&IpAddress::is_loopback));

    addresses = {target.value_or(SocketAddress{*origin, greeting.port})};
    is_first_address_sure = target || is_listed;
    for (const IpAddress& ip : listed)
        addresses.push_back({ip, greeting.port});
}

Duration ResumeState::note_resumption(StreamPosition position, const Outbox& outbox, Instant now)
{
    const bool is_in_place =
        std::exchange(stuck_at_, position) == position && outbox.sent() > position;
    stuck_connections_ = is_in_place ? stuck_connections_ + 1 : 0;
    if (stuck_connections_ <= 1)
        stuck_since_ = now;
    return is_stuck() ? now - stuck_since_ : Duration::zero();
}

} // namespace weft
