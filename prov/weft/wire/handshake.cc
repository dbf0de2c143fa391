#include "wire/handshake.h"

#include <algorithm>

namespace weft {

std::string_view describe(Verdict refusal)
{
    switch (refusal) {
    case Verdict::wrong_endpoint:
        return "another endpoint listens there";
    case Verdict::already_connected:
        return "it already knows this endpoint by another connection";
    default:
        return "its answer makes no sense";
    }
}

GreetingState examine_greeting(Bytes arrived)
{
    constexpr Greeting::Preamble ours;
    const std::size_t comparable = std::min(arrived.size(), ours.magic.size());
    if (!std::equal(arrived.data(), arrived.data() + comparable, bytes_of(ours.magic).data()))
        return GreetingState::not_weft;
    if (arrived.size() < sizeof ours)
        return GreetingState::incomplete;
    if (load<Greeting::Preamble>(arrived.data()).version != wire_version)
        return GreetingState::other_version;
    if (arrived.size() < sizeof(Greeting))
        return GreetingState::incomplete;
    const auto greeting = load<Greeting>(arrived.data());
    return greeting.host.is_valid() && greeting.resume_at == 0 ? GreetingState::complete
                                                               : GreetingState::not_weft;
}

} // namespace weft
