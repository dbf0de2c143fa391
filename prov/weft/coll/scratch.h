#pragma once

#include "base/bytes.h"

#include <memory>
#include <new>

namespace weft::coll {

// Uninitialized memory, on a cache line, that is kept for its next use.
class Scratch {
public:
    // What it held is lost if it has to grow.
    std::byte* with_room_for(std::size_t size)
    {
        if (size > size_) {
            release();
            memory_.reset(static_cast<std::byte*>(::operator new(size, alignment)));
            size_ = size;
        }
        return memory_.get();
    }

    void release_if_above(std::size_t size)
    {
        if (size_ > size)
            release();
    }

private:
    static constexpr std::align_val_t alignment{cache_line};

    struct Free {
        void operator()(std::byte* memory) const { ::operator delete(memory, alignment); }
    };

    void release()
    {
        memory_.reset();
        size_ = 0;
    }

    std::unique_ptr<std::byte, Free> memory_;
    std::size_t size_ = 0;
};

} // namespace weft::coll
