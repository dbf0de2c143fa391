// MPI's envelope in libfabric's terms. The tag has the communicator's context in its high half and
// MPI's tag in its low half. The sender's rank travels as remote CQ data.
#pragma once

#include <rdma/fabric.h>

#include <cstdint>

#include "open_mpi.h"
#include "operation.h"

namespace weft::ompi {

using Context = std::uint32_t;

// The top bits of a context.
inline constexpr Context from_group_bit = 1U << 31; // PMIx has chosen it, and not Open MPI.
// Of the messages that outlive a revocation, and of the key of a group for non-blocking
// collectives.
inline constexpr Context side_bit = 1U << 30;

// Open MPI's own tags are negative, and MPI_ANY_TAG does not match them.
inline constexpr std::uint64_t sign_bit = 1U << 31;
inline constexpr std::uint64_t value_bits = sign_bit - 1;

// Which messages a receive or a probe takes.
struct Pattern {
    fi_addr_t from;
    std::uint64_t tag;
    std::uint64_t ignore;
};

inline std::uint64_t fabric_tag(Context context, int tag)
{
#if OPAL_ENABLE_FT_MPI
    if (ompi_request_tag_is_ft(tag)) [[unlikely]]
        context |= side_bit;
#endif
    return std::uint64_t{context} << 32 | static_cast<std::uint32_t>(tag);
}

inline void describe_message(ompi_status_public_t& status, const Completion& completion)
{
    status.MPI_SOURCE = static_cast<int>(completion.data);
    status.MPI_TAG = static_cast<int>(completion.tag);
    status._ucount = completion.len;
    status._cancelled = 0;
}

} // namespace weft::ompi
