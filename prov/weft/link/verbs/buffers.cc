#include "link/verbs/buffers.h"

#include "base/log.h"

namespace weft::verbs {

void BufferPool::grow(std::size_t count)
{
    const NoCancel no_cancel;
    Slab slab{this, Mapping::for_devices(count * packet_size)};
    slab.mr = domain_.register_own(Extent::of(slab.memory.as<void>(), slab.memory.size()),
                                   access_ | IBV_ACCESS_RELAXED_ORDERING);
    slab.buffers.reserve(count);
    free_.reserve(size() + count);

    Slab& added = slabs_.emplace_back(std::move(slab));
    free_.resize(size() + count);
    for (std::size_t i = 0; i < count; ++i) {
        added.buffers.push_back({{}, &added, added.memory.as<std::byte>() + i * packet_size});
        free_[available_++] = &added.buffers.back();
    }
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
