#include "mem/registered_memory.h"

#include <vector>

#include "base/os/fork_handler.h"

namespace weft {

struct RegisteredMemory::Registry {
    Index by_start;
    std::vector<RegisteredMemory*> promising;
};

RegisteredMemory::RegisteredMemory(BufferView memory) : is_one_piece_(memory.pieces.size() == 1)
{
    for (const iovec& piece : memory.pieces) {
        const Extent extent = Extent::of(piece.iov_base, piece.iov_len);
        extent_ = extent_.size() == 0 ? extent : extent_.spanning(extent);
    }
    const auto lock = ForkHandler::block_forks();
    if (!registry_)
        registry_ = new Registry;
    place_ = registry_->by_start.emplace(extent_.start, this);
    refresh();
}

RegisteredMemory::~RegisteredMemory()
{
    const auto lock = ForkHandler::block_forks();
    if (promise_) {
        break_promise();
        std::erase(registry_->promising, this);
    }
    registry_->by_start.erase(place_);
    if (registry_->by_start.empty())
        delete std::exchange(registry_, nullptr);
}

void RegisteredMemory::break_promise()
{
    std::exchange(promise_, nullptr)->is_broken = true;
    ++breaches_;
}

void RegisteredMemory::refresh()
{
    const auto lock = ForkHandler::block_forks();
    std::erase_if(registry_->promising, [&](RegisteredMemory* other) {
        if (other->extent_.overlaps(extent_))
            other->break_promise();
        return !other->promise_;
    });
}

std::shared_ptr<RegisteredMemory::Promise> RegisteredMemory::promise_for(Extent buffer)
{
    constexpr unsigned neighbours_searched = 16;
    const auto lock = ForkHandler::block_forks();
    if (!registry_)
        return nullptr;
    auto entry = registry_->by_start.upper_bound(buffer.start);
    for (unsigned left = neighbours_searched; left > 0 && entry != registry_->by_start.begin();
         --left) {
        RegisteredMemory& region = *(--entry)->second;
        if (!region.is_one_piece_ || !region.extent_.contains(buffer))
            continue;
        if (!region.promise_) {
            auto promise = std::make_shared<Promise>();
            promise->extent = region.extent_;
            registry_->promising.push_back(&region);
            region.promise_ = std::move(promise);
        }
        return region.promise_;
    }
    return nullptr;
}

} // namespace weft
