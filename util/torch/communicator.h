// One process group. Its back end and its operations share it, so it is open while either is in
// use.
#pragma once

#include "completer.h"
#include "pending_writes.h"

#include <weft/group/group.h>

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <unistd.h>

namespace weft::pytorch {

class Communicator {
public:
    // Without `global_ranks`, it is the whole job.
    static std::shared_ptr<Communicator> join(c10d::Store& store, int rank, int size,
                                              std::chrono::milliseconds timeout,
                                              std::vector<std::uint64_t> global_ranks);
    // Closes all that this process has joined, and waits for their futures' callbacks.
    static void close_all(bool should_flush);

    Communicator(Group group, std::vector<std::uint64_t> global_ranks)
        : group_{std::move(group)}, global_ranks_{std::move(global_ranks)}
    {}

    Group& group() { return group_; }
    Completer& completer() { return *completer_; }
    PendingWrites& pending_writes() { return pending_writes_; }
    bool is_inherited() const;

    // The library's error, as Python is to see it.
    [[noreturn]] void raise(std::string_view call, const Error& error) const;

    void note_collective(const std::shared_ptr<Operation>& operation);
    void note_interruption(const std::shared_ptr<Operation>& operation);
    // Lets the collectives that have been started end first, unless the program has broken off the
    // wait for an operation that still hangs.
    void flush_and_close();

private:
    Group group_;
    const std::vector<std::uint64_t> global_ranks_;
    const std::shared_ptr<Completer> completer_ = std::make_shared<Completer>();
    const pid_t process_ = getpid();
    PendingWrites pending_writes_;

    std::mutex mutex_;
    std::weak_ptr<Operation> last_collective_;
    std::weak_ptr<Operation> last_interrupted_;
};

} // namespace weft::pytorch
