#include "link/verbs/buffers.h"

#include "base/log.h"

namespace weft::verbs {

void BufferPool::grow(std::size_t count)
{
    const NoCancel no_cancel;
    Slab slab{Mapping::for_devices(count * packet_size)};
    slab.mr = domain_.register_own(Extent::of(slab.memory.as<void>(), slab.memory.size()),
                                   access_ | IBV_ACCESS_RELAXED_ORDERING);
    for (std::size_t i = 0; i < count; ++i) {
        std::byte* data = slab.memory.as<std::byte>() + i * packet_size;
        slab.buffers.push_back({{}, this, data, slab.mr.piece({data, packet_size})});
    }

    free_.reserve(size() + count);
    slabs_.push_back(std::move(slab));
    free_.resize(size() + count);
    for (PacketBuffer& buffer : slabs_.back().buffers)
        free_[available_++] = &buffer;
}

[[gnu::noinline]] bool BufferPool::try_grow(std::size_t count)
{
    try {
        grow(count);
        return true;
    } catch (const std::exception& error) {
        log::info(error.what());
        return false;
    }
}

} // namespace weft::verbs
