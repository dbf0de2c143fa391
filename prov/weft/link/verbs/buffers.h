// Registered buffers of one packet each.
#pragma once

#include <list>
#include <vector>

#include "base/list.h"
#include "base/os/mapping.h"
#include "link/verbs/handles.h"
#include "link/verbs/packets.h"

namespace weft::verbs {

class BufferPool;

struct PacketBuffer : ListHook<> {
    ibv_sge first(std::size_t size) const
    {
        return {reinterpret_cast<std::uintptr_t>(data), static_cast<std::uint32_t>(size), key};
    }

    BufferPool* pool;
    std::byte* data;
    std::uint32_t key;

    // For sending: the number of the work request that uses it.
    std::uint64_t request = 0;

    // For receiving.
    std::uint64_t posted_at = 0;
    PacketKind kind{};
    std::uint32_t size = 0;
};

struct ReturnToPool {
    void operator()(PacketBuffer* buffer) const;
};
using BufferPtr = std::unique_ptr<PacketBuffer, ReturnToPool>;

// It never shrinks.
class BufferPool {
public:
    explicit BufferPool(ibv_pd& domain) : domain_(domain) {}

    std::size_t size() const { return size_; }
    std::size_t available() const { return free_.size(); }

    // Throws if the memory cannot be pinned.
    void grow(std::size_t count);
    bool try_grow(std::size_t count);

    // One must be available.
    BufferPtr take()
    {
        BufferPtr buffer{free_.back()};
        free_.pop_back();
        return buffer;
    }

private:
    friend ReturnToPool;

    struct Slab {
        Mapping memory;
        MrHandle key{};
        std::vector<PacketBuffer> buffers{};
    };

    ibv_pd& domain_;
    std::list<Slab> slabs_;
    std::vector<PacketBuffer*> free_; // has room for all
    std::size_t size_ = 0;
};

inline void ReturnToPool::operator()(PacketBuffer* buffer) const
{
    buffer->pool->free_.push_back(buffer);
}

} // namespace weft::verbs
