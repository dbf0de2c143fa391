// Where ranks meet that have no launcher. Rank 0 listens on a weft endpoint of its own until all
// have called, so callers prove that they have FI_WEFT_KEY, if there is one.
#pragma once

#include "admission.h"
#include "blame.h"
#include "bounds.h"
#include "member.h"

namespace weft::runtime::tracker {

// A caller sends this, and gets one reply. The layout of both stays the same in every version.
struct Call {
    static constexpr std::uint64_t tag = 0x77656674; // "weft"

    std::uint32_t version = protocol_version;
    std::int32_t rank = 0;
    std::int32_t size = 0;
    std::uint32_t patience_ms = 0; // what is left of its timeout
    Name reply_to{};
    Name member{};
};

// A reply is every rank's name, or a refusal with its cause as the CQ data. An empty message with
// the call's own tag only tests whether the caller lives.
inline constexpr std::uint64_t tag_of_names = 2;
inline constexpr std::uint64_t tag_of_refusal = 3;

// Each returns the names of all ranks.
std::vector<Name> serve(const HostAndPort& place, const Admission& admission, const Name& own,
                        int size, std::chrono::milliseconds timeout);
std::vector<Name> call(const HostAndPort& place, const Admission& admission, const Name& own,
                       int rank, int size, std::chrono::milliseconds timeout);

} // namespace weft::runtime::tracker
