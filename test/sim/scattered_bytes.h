// Bytes in separate allocations, so that ASan sees an overrun or a late access.
#pragma once

#include <vector>

#include "mem/cursor.h"
#include "sim/random.h"

namespace weft::sim {

using ByteVector = std::vector<std::byte>;

inline ByteVector noise(Random& random, std::size_t size)
{
    ByteVector bytes(size + sizeof(std::uint64_t));
    std::uint64_t word = random.any();
    for (std::size_t at = 0; at < size; at += sizeof word) {
        word = (word ^ word >> 29) * 6364136223846793005 + 1;
        std::memcpy(&bytes[at], &word, sizeof word);
    }
    bytes.resize(size);
    return bytes;
}

class ScatteredBytes {
public:
    static constexpr std::byte untouched{0xee};

    ScatteredBytes(Random& random, std::size_t size, std::size_t piece_count) : size_(size)
    {
        storage_.reserve(piece_count);
        pieces_.reserve(piece_count);
        for (; piece_count > 0; --piece_count) {
            ByteVector& piece = storage_.emplace_back(piece_count == 1 ? size : random.up_to(size));
            fill(piece, untouched);
            pieces_.push_back({piece.data(), piece.size()});
            size -= piece.size();
        }
    }

    ScatteredBytes(Random& random, Bytes contents)
        : ScatteredBytes(random, contents.size(),
                         random.one_in(2) ? 1 : 1 + random.below(iov_limit))
    {
        Cursor{view()}.write(contents);
    }

    BufferView view() const { return {pieces_, size_}; }

    ByteVector contents() const
    {
        ByteVector all(size_);
        Cursor{view()}.read(all);
        return all;
    }

    // As an application may once the bytes are its own again.
    void scribble_and_free()
    {
        for (ByteVector& piece : storage_)
            fill(piece, std::byte{0xdd});
#ifdef __SANITIZE_ADDRESS__
        storage_.clear(); // Otherwise they stay, so that a late read is sure to find the scribble.
#endif
    }

private:
    static void fill(ByteVector& bytes, std::byte value)
    {
        if (!bytes.empty())
            std::memset(bytes.data(), std::to_integer<int>(value), bytes.size());
    }

    std::size_t size_;
    std::vector<ByteVector> storage_;
    std::vector<iovec> pieces_;
};

// The standard library compares std::byte one at a time.
inline bool same_bytes(Bytes one, Bytes other)
{
    return one.size() == other.size() &&
           (one.empty() || std::memcmp(one.data(), other.data(), one.size()) == 0);
}

} // namespace weft::sim
