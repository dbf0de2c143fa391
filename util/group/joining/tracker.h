// How ranks find each other without a launcher. Rank 0 listens on a weft endpoint of its own until
// all have connected, so clients prove that they have FI_WEFT_KEY, if there is one.
#pragma once

#include "access_policy.h"
#include "communicator.h"
#include "constants.h"
#include "errors.h"

namespace weft::runtime::tracker {

// A client sends this, and gets one reply. The layout of both stays the same in every version.
struct JoinRequest {
    static constexpr std::uint64_t tag = 0x77656674; // "weft"

    std::uint32_t version = protocol_version;
    std::int32_t rank = 0;
    std::int32_t size = 0;
    std::uint32_t timeout_ms = 0; // what is left of its timeout
    Name reply_to{};
    Name name{};
};

// A reply is every rank's name, or an encoded error. An empty message with
// the request's tag only tests whether the client is alive.
inline constexpr std::uint64_t tag_of_names = 2;
inline constexpr std::uint64_t tag_of_refusal = 3;

// Each returns the names of all ranks.
std::vector<Name> serve(const HostAndPort& place, const AccessPolicy& policy, const Name& own,
                        int size, std::chrono::milliseconds timeout);
std::vector<Name> join(const HostAndPort& place, const AccessPolicy& policy, const Name& own,
                       int rank, int size, std::chrono::milliseconds timeout);

} // namespace weft::runtime::tracker
