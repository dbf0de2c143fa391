// The memory of the regions that are open in this process. Safe for any thread.
//
// A caller that passes a region's descriptor promises that the buffer has kept its pages since the
// region was opened or refreshed. So pages that were pinned later than that are still the right
// ones, even where nothing reports an unmapping.
#pragma once

#include <atomic>
#include <map>
#include <memory>

#include "base/non_movable.h"
#include "mem/cursor.h"
#include "mem/extent.h"

namespace weft {

class RegisteredMemory : NonMovable {
public:
    struct Promise {
        Extent extent;
        // By the close of its region, or by a region that is opened or refreshed over it.
        std::atomic<bool> is_broken{false};
        std::atomic<bool> is_unpinnable{false};
    };

    explicit RegisteredMemory(BufferView memory);
    ~RegisteredMemory();

    void refresh();

    // That of a region of one piece around the buffer, or null.
    static std::shared_ptr<Promise> promise_for(Extent buffer);
    // Changes when any is broken.
    static std::uint64_t breaches() { return breaches_.load(std::memory_order_acquire); }

private:
    struct Registry;
    using Index = std::multimap<std::uintptr_t, RegisteredMemory*>;

    static inline Registry* registry_ = nullptr; // while any is open; it needs forks blocked
    static inline std::atomic<std::uint64_t> breaches_{0};

    void break_promise();

    Extent extent_{}; // around all of its pieces
    bool is_one_piece_;
    Index::iterator place_;
    std::shared_ptr<Promise> promise_;
};

} // namespace weft
