// All objects of one type in this process, for what has to find them at exit or by their handle.
#pragma once

#include "base/os/fork_handler.h"

namespace weft {

// For a global. It is never destroyed, since libfabric may call weft after the static destructors
// have run. A forked child starts with it empty, and with its mutex free.
template <class T>
class ProcessList : public List<T> {
public:
    ProcessList()
    {
        static const ForkHandler empty_in_children{[this] {
            new (static_cast<List<T>*>(this)) List<T>;
            new (&mutex) std::mutex;
        }};
        static_assert(std::is_trivially_destructible_v<ProcessList>);
    }

    std::mutex mutex;
};

} // namespace weft
