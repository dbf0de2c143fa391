// Which process waits for which, and which of them nothing can release.
//
// Nobody outside a process can tell whether it needs all of its receives and sends to end, or only
// one. So a process counts as stuck only if every process that could end any of them is stuck too.
#pragma once

#include "sample.h"

namespace weft::stat {

struct Wait {
    // A process is said to be in the first of these that it has.
    enum class Kind : std::uint8_t {
        blocking_collective,
        collective,
        send,
        receive,
        unseen_send, // whose receiver does not show it, so that it may be part of anything
        other,
    };

    [[nodiscard]] bool is_collective() const { return kind <= Kind::collective; }

    Kind kind;
    std::string operation;             // such as "MPI_Barrier on MPI_COMM_WORLD"
    std::optional<std::size_t> target; // a node; empty for any of its job
};

// A process, or a peer that is not in the sample.
struct WaitNode {
    // All but `blocked` may go on by themselves.
    enum class State : std::uint8_t { blocked, moving, away, idle, silent, missing };

    const Process* process; // null if it is missing
    std::string name;
    State state = State::missing;
    std::size_t job = 0;       // one of its nodes
    std::vector<Wait> waits{}; // by kind
    // The nearest node that is not blocked, of those that it waits for through any others. It is
    // its own if it is not blocked, and has none if it is stuck.
    std::optional<std::size_t> released_by{};
};

// It points into the sample, which must have queues.
using WaitGraph = std::vector<WaitNode>;
WaitGraph wait_graph_of(const Sample& sample);

} // namespace weft::stat
