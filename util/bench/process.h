// A forked child that cannot outlive its owner.
#pragma once

#include "cli/failure.h"
#include "cli/socket.h"

#include <functional>
#include <optional>

namespace weft::bench {

class Process {
public:
    // The child exits with what `body` returns. `body` must not throw.
    explicit Process(const std::function<Status()>& body);
    Process(const Process&) = delete;
    Process& operator=(const Process&) = delete;
    ~Process();

    bool ends_by(Deadline deadline);

    // Throws if the child is known to have ended badly.
    void check_exit() const;

private:
    pid_t pid_;
    std::optional<int> wait_status_;
};

} // namespace weft::bench
