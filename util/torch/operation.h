// One call of the back end, from its start until its results are in the caller's tensors.
#pragma once

#include "communicator.h"
#include "staging.h"

#include <torch/csrc/distributed/c10d/Work.hpp>

#include <shared_mutex>

namespace weft::pytorch {

using TensorLists = std::vector<std::vector<at::Tensor>>;
using TorchFuture = c10::intrusive_ptr<c10::ivalue::Future>;

// What a call sets going. Its futures end in order.
struct Transfer : Staging {
    using Staging::Staging;

    std::vector<Future<>> futures;
    std::shared_ptr<int> sender; // of a receive, once it has been collected
};

// Any thread may call.
class Operation : public std::enable_shared_from_this<Operation> {
public:
    struct Call {
        std::string_view name;
        c10d::OpType type;
        std::chrono::milliseconds timeout;
        TensorLists results;
        std::function<void()> end_profile;
    };

    Operation(std::shared_ptr<Communicator> communicator, Call call, Transfer transfer);

    Communicator& communicator() const { return *communicator_; }
    const Call& call() const { return call_; }
    bool is_collective() const { return !c10d::isP2POp(call_.type); }
    bool has_steps() const { return transfer_.has_steps(); }

    // Returns whether the library has ended it. Throws only what a signal handler raises.
    bool wait_until(Instant limit);
    bool has_ended() const { return wait_for({}); }
    // True for the one caller that may then give a callback, which runs under the library's lock.
    bool claim_end() { return !is_end_claimed_.exchange(true); }
    void on_end(std::function<void()> callback) const;

    // A collective's time runs from its start, and a message's from a wait or from future().
    void enforce_timeout() { enforce(deadline_); }

    // Both need it to have ended. The second also completes the future, which runs its callbacks.
    void collect();
    void complete();

    bool is_collected() const { return is_collected_; }
    std::exception_ptr error() const { return is_collected() ? error_ : nullptr; }
    int sender() const;
    TorchFuture future();

private:
    bool wait_for(std::chrono::milliseconds patience) const;
    void enforce(Instant deadline);
    void take_results();

    const std::shared_ptr<Communicator> communicator_;
    const Call call_;
    std::atomic<Instant> deadline_;
    std::atomic<Instant> timed_out_at_ = never;
    std::atomic<bool> is_end_claimed_ = false;

    // Shared by those who wait on the transfer's futures. Never held while the GIL is taken.
    mutable std::shared_mutex mutex_;
    Transfer transfer_;
    TorchFuture future_;
    bool is_future_claimed_ = false;

    std::once_flag collecting_;
    std::exception_ptr error_;
    std::atomic<bool> is_collected_ = false;
};

} // namespace weft::pytorch
