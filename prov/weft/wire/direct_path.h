// A link's way to a peer's memory that needs no work from the peer, such as RDMA.
#pragma once

#include <optional>

#include "mem/cursor.h"
#include "wire/frame.h"

namespace weft {

// A region, as its target lets one peer reach it.
struct SharedRegion {
    std::uint64_t key;
    std::uint64_t base;
    MutableBytes memory;
    bool may_read;
    bool may_write;
};

// On one 64-bit integer.
struct DirectAtomic {
    std::uint64_t operand;
    std::optional<std::uint64_t> compare; // for a swap; otherwise it adds
};

struct DirectAccess {
    BufferView local; // the list stays valid too, until the operation has ended
    Range range;
    bool is_read;
    bool has_descriptor = false;
    std::optional<DirectAtomic> atomic{}; // `local` takes the old value, or is empty.
};

// What has become of the operations that a path had yet to report when it was halted, oldest first.
// Those that it does not count have not changed the peer's memory, and never will.
struct Unreported {
    std::size_t done = 0;
    std::size_t in_doubt = 0;  // may have taken effect, wholly or in part
    bool is_cut_short = false; // The doubt comes from the close of a region.
};

// What becomes of peers' accesses to a region that is withdrawn from a direct path.
enum class StartedAccesses { end, finish };

class DirectPath {
public:
    // The peer has just used this region through the stream, and may be let in directly.
    virtual void share(const SharedRegion& region) = 0;

    // Whether the peer has shared anything.
    bool is_open() const { return is_open_; }
    virtual bool reaches(const DirectAccess& access) const = 0;

    // For accesses that it reaches. Returns how many it has taken, from the first on. They take
    // effect, and are reported, in the order in which they start.
    virtual std::size_t start(std::span<const DirectAccess> accesses) = 0;

    // Ends the connection. From then on it touches no memory, lets the peer touch none, and reports
    // no operation.
    virtual Unreported halt() = 0;

protected:
    ~DirectPath() = default;

    bool is_open_ = false;
};

} // namespace weft
