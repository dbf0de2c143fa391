// A link's way to read a payload that the peer has lent, beside the stream.
#pragma once

#include "mem/cursor.h"
#include "wire/frame.h"

namespace weft {

// One range of a payload, and where it goes.
struct RangeRead {
    RemoteMemory from;
    Cursor into; // plain, and of at most `iov_limit` pieces
};

class BulkPath {
public:
    // ---- For the lender.

    // How the peer's path can read this memory. An empty result keeps the payload on the stream.
    virtual RemoteMemory lend(Bytes memory) = 0;
    // The peer gets no more of that memory. Later reads of other loans may fail too.
    virtual void revoke(const RemoteMemory& memory) = 0;
    // Whether to lend a message that could also go eagerly.
    virtual bool prefers_loan(std::size_t size) = 0;

    // ---- For the borrower.

    // How many of a payload's bytes the path wants to carry. With `are_cores_busy`, this side or
    // the lender has other payloads to move as well.
    virtual std::size_t share_of(std::size_t size, bool are_cores_busy) = 0;
    virtual std::size_t largest_read() const = 0;
    // Returns false if it has no room. Otherwise the link reports the outcome, in any order.
    virtual bool try_start(RangeRead& read) = 0;
    // No more of its bytes land, and it is not reported.
    virtual void cancel(RangeRead& read) = 0;

    // Revokes every loan, and cancels every read.
    virtual void halt() = 0;

protected:
    ~BulkPath() = default;
};

} // namespace weft
