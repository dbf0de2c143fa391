// What the components post to weft. An operation's address is its context.
#pragma once

#include <rdma/fi_eq.h>

#include <atomic>

namespace weft::ompi {

using Completion = fi_cq_tagged_entry;

class Operation {
public:
    Operation() = default;
    Operation(const Operation&) = delete;
    Operation& operator=(const Operation&) = delete;
    virtual ~Operation() = default;

    // Called under no lock, so it may start other operations. It may free this one.
    // `error` is 0 or an FI_E* value.
    virtual void finish(const Completion& completion, int error) = 0;

    // For what the call that was to post it has returned.
    [[gnu::cold, gnu::noinline]] void refuse(ssize_t result)
    {
        finish({}, static_cast<int>(-result));
    }

    void* context() { return this; }
};

// One that a blocking call waits for on its stack.
class Awaited : public Operation {
public:
    Awaited() {} // NOLINT(modernize-use-equals-default): it leaves the outcome unset

    void finish(const Completion& finished, int failure) override
    {
        completion = finished;
        error = failure;
        is_finished.store(true, std::memory_order_release);
    }

    Completion completion;
    int error = 0;
    std::atomic<bool> is_finished = false;
};

} // namespace weft::ompi
