// One process group. Its back end and its operations share it, so it is open while either is in
// use.
#pragma once

#include "completer.h"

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
    bool is_inherited() const;

    // The library's error, as Python is to see it.
    [[noreturn]] void raise(std::string_view call, const Error& error) const;

    void note_collective(const std::shared_ptr<Operation>& operation);
    // A program that has broken off a wait does not want to wait again as it leaves.
    void note_interruption() { is_interrupted_ = true; }
    // Lets the collectives that have been started end first.
    void flush_and_close();

private:
    Group group_;
    const std::vector<std::uint64_t> global_ranks_;
    const std::shared_ptr<Completer> completer_ = std::make_shared<Completer>();
    const pid_t process_ = getpid();

    std::mutex mutex_;
    std::weak_ptr<Operation> last_collective_;
    std::atomic<bool> is_interrupted_ = false;
};

} // namespace weft::pytorch
