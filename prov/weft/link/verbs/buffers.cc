#include "link/verbs/buffers.h"

#include "base/log.h"

namespace weft::verbs {

void BufferPool::grow(std::size_t count)
{
    const NoCancel no_cancel;
    const std::string attempt = concat("pin ", count * packet_size / 1_KiB, " KiB of buffers");
    Slab slab{Mapping::for_devices(count * packet_size)};
    auto* const start = slab.memory.as<std::byte>();
    slab.key.reset(made(
        ibv_reg_mr(&domain_, start, slab.memory.size(), int{IBV_ACCESS_LOCAL_WRITE}), attempt));
    for (std::size_t i = 0; i < count; ++i)
        slab.buffers.push_back({{}, this, start + i * packet_size, slab.key->lkey});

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
