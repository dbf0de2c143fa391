#include "link/verbs/buffers.h"

#include "base/log.h"

namespace weft::verbs {

void BufferPool::grow(std::size_t count)
{
    const NoCancel no_cancel;
    Slab slab{Mapping::for_devices(count * packet_size)};
    slab.mr = domain_.register_own(slab.memory, access_);
    for (std::size_t i = 0; i < count; ++i) {
        std::byte* data = slab.memory.as<std::byte>() + i * packet_size;
        slab.buffers.push_back({{}, this, data, slab.mr.piece({data, packet_size})});
    }

    free_.reserve(size_ + count);
    for (PacketBuffer& buffer : slabs_.emplace_back(std::move(slab)).buffers)
        free_.push_back(&buffer);
    size_ += count;
}

bool BufferPool::try_grow(std::size_t count)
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
