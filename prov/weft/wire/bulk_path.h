// A link's way to read a payload that the peer has lent, beside the stream.
#pragma once

#include "mem/cursor.h"
#include "wire/frame.h"

namespace weft {

// Writes take effect in order, and so do reads. The payloads of messages land in any order.
// Only a reply can be revoked. The application can see a write land, so no byte of it may do so
// twice.
enum class PayloadKind : std::uint8_t { message, write, reply };

using LoanId = std::uint32_t;

// One range of a payload, and where it goes.
struct RangeRead {
    RemoteMemory from;
    Cursor into; // plain and of at most `iov_limit` pieces, or else a device run
    PayloadKind kind;
    bool has_descriptor; // for `into`
};

// After `declined`, the stream has to carry the rest of the payload.
enum class ReadStart { started, no_room, declined };

class BulkPath {
public:
    // ---- For the lender.

    // Whether to lend a message that could also go eagerly.
    virtual bool prefers_loan(UserBuffer buffer) = 0;
    // How the peer's path can read this memory. An empty result keeps the payload on the stream,
    // and the calls that follow these two are then not for it.
    virtual RemoteMemory lend(LoanId loan, UserBuffer buffer) = 0;
    virtual RemoteMemory lend_device(DeviceRun, std::size_t /*size*/) { return {}; }
    // Whether the peer can read it while this side's process does nothing.
    virtual bool is_self_serving(RemoteMemory /*lent*/) const { return false; }
    // The peer gets no more of that memory. Later reads of other loans may fail too.
    virtual void revoke(LoanId loan) = 0;
    // The peer has finished with it. Returns false if the link will report when it has shut it out.
    virtual bool try_end(LoanId /*loan*/) { return true; }

    // ---- For the borrower.

    // How many of a payload's bytes the path wants to carry. With `are_cores_busy`, this side or
    // the lender has other payloads to move as well.
    virtual std::size_t share_of(std::size_t size, bool are_cores_busy) = 0;
    virtual std::size_t largest_read() const = 0;
    // From a device into a device. It is 0 if the path has no such reads.
    virtual std::size_t largest_device_read() const { return 0; }
    // The link reports the outcomes of those that have started, in any order.
    virtual ReadStart start_read(RangeRead& read) = 0;
    // No more of its bytes land, and it is not reported.
    virtual void cancel(RangeRead& read) = 0;

    // Revokes every loan, and cancels every read. It reports nothing more.
    virtual void withdraw() = 0;

protected:
    ~BulkPath() = default;
};

} // namespace weft
