// Storage that unexpected payloads have left. malloc would give it back to the kernel after each
// burst, and faulting it in again takes several times as long as filling it.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <new>
#include <utility>

#include "base/bytes.h"

namespace weft {

class SpareStorage {
public:
    using Storage = std::unique_ptr<std::byte[]>;

    // Null if there is no memory.
    Storage take(std::size_t size)
    {
        for (std::size_t i = size < smallest ? 0 : count_; i-- > 0;) {
            if (spares_[i].size == size) {
                std::swap(spares_[i], spares_[--count_]);
                bytes_ -= size;
                return std::move(spares_[count_].storage);
            }
        }
        return Storage{new (std::nothrow) std::byte[size]};
    }

    void keep(Storage storage, std::size_t size)
    {
        if (!storage || size < smallest || size > most_bytes)
            return;
        // Sizes that have gone out of use make way.
        while (count_ == spares_.size() || bytes_ + size > most_bytes) {
            std::rotate(spares_.begin(), spares_.begin() + 1, spares_.begin() + count_--);
            bytes_ -= std::exchange(spares_[count_], {}).size;
        }
        spares_[count_++] = {std::move(storage), size};
        bytes_ += size;
    }

    std::size_t bytes() const { return bytes_; }

private:
    static constexpr std::size_t smallest = 4_KiB;
    static constexpr std::size_t most_bytes = 2_MiB;

    struct Spare {
        Storage storage;
        std::size_t size = 0;
    };

    std::array<Spare, 64> spares_;
    std::size_t count_ = 0;
    std::size_t bytes_ = 0;
};

} // namespace weft
