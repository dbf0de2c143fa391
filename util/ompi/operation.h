// What the components post to weft. An operation's address is its context.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>

namespace weft::ompi {

struct Completion {
    int error = 0; // FI_E*
    std::size_t size = 0;
    std::uint64_t tag = 0;
    std::uint64_t data = 0;
};

class Operation {
public:
    Operation() = default;
    Operation(const Operation&) = delete;
    Operation& operator=(const Operation&) = delete;
    virtual ~Operation() = default;

    // Returns what libfabric does. After -FI_EAGAIN it is called again, under the backlog's lock.
    virtual ssize_t post() = 0;

    // Called under no lock, so it may start other operations. The last one may free this.
    virtual void finish(const Completion& completion) = 0;

    void* context() { return this; }

private:
    friend class Backlog;
    Operation* next_ = nullptr;
};

} // namespace weft::ompi
