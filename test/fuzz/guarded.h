// Application memory between guard bytes, which ASan also forbids to read.
#pragma once

#include <memory>

#include "base/pool.h" // for ASan's macros
#include "fuzz/target.h"
#include "mem/cursor.h"

namespace weft::fuzz {

class Guarded {
public:
    Guarded(std::size_t size, std::size_t piece_count, std::byte filler)
        : size_(size), stored_(size + (piece_count + 1) * guard_size),
          storage_(new std::byte[stored_])
    {
        std::byte* place = storage_.get() + guard_size;
        std::memset(storage_.get(), std::to_integer<int>(guard), stored_);
        ASAN_POISON_MEMORY_REGION(storage_.get(), stored_);
        for (; piece_count > 0; --piece_count) {
            // Whole cells of any atomic datatype, but for the last piece.
            const std::size_t length = piece_count == 1 ? size : size / 2 / guard_size * guard_size;
            ASAN_UNPOISON_MEMORY_REGION(place, length);
            std::memset(place, std::to_integer<int>(filler), length);
            pieces_.push_back({place, length});
            place += length + guard_size;
            size -= length;
        }
    }

    BufferView view() const { return {pieces_, size_}; }

    bool holds_only(std::byte filler) const
    {
        return std::all_of(pieces_.begin(), pieces_.end(), [&](const iovec& piece) {
            const auto* start = static_cast<const std::byte*>(piece.iov_base);
            return is_all(start, start + piece.iov_len, filler);
        });
    }

    // After this, any access is a use after free.
    void check_guards_and_free()
    {
        if (!storage_)
            return;
        ASAN_UNPOISON_MEMORY_REGION(storage_.get(), stored_);
        const std::byte* from = storage_.get();
        for (const iovec& piece : pieces_) {
            const auto* start = static_cast<const std::byte*>(piece.iov_base);
            CHECK(is_all(from, start, guard));
            from = start + piece.iov_len;
        }
        CHECK(is_all(from, storage_.get() + stored_, guard));
        pieces_.clear();
        storage_.reset();
    }

private:
    static constexpr std::size_t guard_size = 32;
    static constexpr std::byte guard{0xa5};

    static bool is_all(const std::byte* from, const std::byte* to, std::byte value)
    {
        return from == to || (*from == value && std::memcmp(from, from + 1, to - from - 1) == 0);
    }

    std::size_t size_;
    std::size_t stored_;
    std::unique_ptr<std::byte[]> storage_;
    std::vector<iovec> pieces_;
};

} // namespace weft::fuzz
