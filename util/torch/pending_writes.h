// The memory that asynchronous collectives have yet to write. The library runs collectives in
// order, but staging reads before its turn and writes after it. So a call on such memory waits.
#pragma once

#include "staging.h"

#include <map>
#include <mutex>

namespace weft::pytorch {

class Operation;

class PendingWrites {
public:
    // Returns once the results of earlier collectives are in these tensors.
    void settle(Tensors tensors);
    // They must have been settled.
    void add(Tensors tensors, const std::shared_ptr<Operation>& writer);

private:
    struct Write {
        std::uintptr_t end;
        std::weak_ptr<Operation> writer;
    };

    std::mutex mutex_;
    std::map<std::uintptr_t, Write> writes_; // by their starts; they do not overlap
    std::size_t next_sweep_ = 0;             // at that size
};

} // namespace weft::pytorch
