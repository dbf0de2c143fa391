// Registered buffers of one packet each.
#pragma once

#include <list>
#include <vector>

#include "base/list.h"
#include "link/verbs/protection_domain.h"

namespace weft::verbs {

class BufferPool;
class ReceiveQueue;
struct Slab;

struct PacketBuffer : ListHook<> {
    ibv_sge first(std::size_t count) const;

    const Slab* slab;
    std::byte* data;
    std::uint16_t size = 0; // These two are of a packet that has arrived.
    PacketKind kind{};
    // The number of the work request that sends it, or of its receive queue's completions so far.
    std::uint64_t posted_at = 0;
};

// Buffers that were registered together.
struct Slab {
    BufferPool* pool;
    Mapping memory;
    Mr mr{};
    std::vector<PacketBuffer> buffers{};
};

inline ibv_sge PacketBuffer::first(std::size_t count) const
{
    return slab->mr.piece({data, count});
}

struct ReturnToPool {
    void operator()(PacketBuffer* buffer) const;
};
using BufferPtr = std::unique_ptr<PacketBuffer, ReturnToPool>;

// It never shrinks.
class BufferPool : NonMovable {
public:
    explicit BufferPool(const ProtectionDomain& domain, unsigned access = IBV_ACCESS_LOCAL_WRITE)
        : domain_(domain), access_(access)
    {}

    std::size_t size() const { return free_.size(); }
    std::size_t available() const { return available_; }

    // Throws if the memory cannot be pinned.
    void grow(std::size_t count);
    bool try_grow(std::size_t count);

    // One must be available.
    BufferPtr take() { return BufferPtr{free_[--available_]}; }

    ReceiveQueue* queue = nullptr; // to which they are posted, if they are for receiving

private:
    friend ReturnToPool;

    const ProtectionDomain& domain_;
    unsigned access_;
    std::list<Slab> slabs_;
    std::vector<PacketBuffer*> free_; // a place for each
    std::size_t available_ = 0;
};

inline void ReturnToPool::operator()(PacketBuffer* buffer) const
{
    BufferPool& pool = *buffer->slab->pool;
    pool.free_[pool.available_++] = buffer;
}

} // namespace weft::verbs
