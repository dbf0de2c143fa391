// The buffer and the tag that a call is given, before any check.
#pragma once

#include <rdma/fabric.h>

#include "engine/operations.h"

namespace weft {

struct IovList {
    const iovec* first;
    std::size_t count;
    void* const* descriptors = nullptr;

    // Returns 0 or a negative FI_E* value.
    [[gnu::always_inline]] int measure(BufferView& view) const
    {
        if (count > iov_limit || (count > 0 && !first))
            return -FI_EINVAL;
        view = {{first, count}, 0};
        for (const iovec& iov : view.pieces) {
            if (iov.iov_len > max_message_size - view.size)
                return -FI_EMSGSIZE;
            view.size += iov.iov_len;
        }
        return 0;
    }
};

// For the length of the full expression that it is made in.
struct SingleIov {
    SingleIov(const void* buffer, std::size_t size, void* const* described_by = nullptr)
        : iov{const_cast<void*>(buffer), size}, descriptor(described_by)
    {}
    operator IovList() const { return {&iov, 1, descriptor}; }

    iovec iov;
    void* const* descriptor;
};

// Of an fi_msg_tagged, or of an fi_msg, whose tag is 0.
Pattern pattern_of(const auto& msg)
{
    if constexpr (requires { msg.tag; })
        return {msg.tag, msg.ignore, nullptr};
    else
        return {0, 0, nullptr};
}

// For the host's memory, a descriptor is not looked into, and counts only for a buffer of one
// piece.
inline std::uint64_t descriptor_flag(void* const* descriptors, std::size_t count)
{
    return count == 1 && descriptors && *descriptors ? op_flag::has_descriptor : 0;
}

} // namespace weft
