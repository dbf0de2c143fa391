// A buffer as a call describes it, before any check.
#pragma once

#include <rdma/fabric.h>

#include "mem/cursor.h"
#include "wire/frame.h"

namespace weft {

struct IovList {
    const iovec* first;
    std::size_t count;

    // Returns 0 or a negative FI_E* value.
    [[gnu::always_inline]] int measure(BufferView& view) const
    {
        if (count > iov_limit || (count > 0 && !first))
            return -FI_EINVAL;
        view = {{first, count}, 0};
        for (const iovec& piece : view.pieces) {
            if (piece.iov_len > max_message_size - view.size)
                return -FI_EMSGSIZE;
            view.size += piece.iov_len;
        }
        return 0;
    }
};

// For the length of the full expression that it is made in.
struct SingleIov {
    SingleIov(const void* buffer, std::size_t size) : piece{const_cast<void*>(buffer), size} {}
    operator IovList() const { return {&piece, 1}; }

    iovec piece;
};

} // namespace weft
