// Shared memory that one user's processes find by name. It has no file, and lasts as long as any of
// them has it: each holds the one listening socket that bears the name, and answers there.
#pragma once

#include <optional>

#include "base/os/background_thread.h"
#include "base/os/clock.h"
#include "base/os/event_fd.h"

namespace weft {

class NamedMemory {
public:
    // `make` gives the memory if nobody has any of that name. It may be called in vain, or throw.
    NamedMemory(std::string_view name, const std::function<Fd()>& make, Duration timeout);

    const Fd& file() const { return file_; }

private:
    enum class Search { found, absent, unsure };

    Search ask_holders(std::string_view name, Instant deadline);
    void serve_one() const;

    Fd file_;
    Fd listener_;
    EventFd stopping_;
    std::optional<BackgroundThread> thread_;
};

} // namespace weft
