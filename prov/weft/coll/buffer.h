// The memory that a collective reads and writes.
#pragma once

#include "mem/generic_datatype.h"

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

namespace weft::coll {

// A position in a buffer, which is contiguous or a generic datatype.
class BufferRef {
public:
    BufferRef() = default;
    explicit BufferRef(const void* start)
        : start_(static_cast<std::byte*>(const_cast<void*>(start)))
    {}
    explicit BufferRef(GenericDatatype& generic) : generic_(&generic) {}

    BufferRef operator+(std::size_t size) const
    {
        BufferRef later = *this;
        if (generic_)
            later.offset_ += size;
        else if (size > 0)
            later.start_ += size;
        return later;
    }
    bool operator==(const BufferRef&) const = default;

    bool is_contiguous() const { return !generic_; }
    std::byte* data() const { return start_; } // if it is contiguous

    void read(MutableBytes to) const
    {
        if (generic_)
            generic_->read(offset_, to);
        else
            copy_bytes(to.data(), start_, to.size());
    }

    void write(Bytes from) const
    {
        if (generic_)
            generic_->write(offset_, from);
        else
            copy_bytes(start_, from.data(), from.size());
    }

    // Does nothing if `from` is this position.
    void copy_from(BufferRef from, std::size_t size) const
    {
        if (from == *this)
            return;
        if (is_contiguous())
            return from.read({data(), size});
        if (from.is_contiguous())
            return write({from.data(), size});

        std::array<std::byte, 8_KiB> tile;
        for (std::size_t done = 0; done < size; done += tile.size()) {
            const MutableBytes part{tile.data(), std::min(tile.size(), size - done)};
            (from + done).read(part);
            (*this + done).write(part);
        }
    }

private:
    std::byte* start_ = nullptr;
    GenericDatatype* generic_ = nullptr;
    std::size_t offset_ = 0;
};

// How a buffer is cut into one block for each member, with no gaps. Sizes are in bytes.
class Blocks {
public:
    Blocks() = default;
    explicit Blocks(std::size_t each) : each_(each) {}
    // `starts` ends with the end of the last block.
    explicit Blocks(std::vector<std::size_t> starts) : starts_(std::move(starts)) {}

    bool is_even() const { return starts_.empty(); }
    // For the number of members, this gives the size of the whole buffer.
    std::size_t start(std::size_t rank) const { return is_even() ? rank * each_ : starts_[rank]; }
    std::size_t size(std::size_t rank) const { return start(rank + 1) - start(rank); }

private:
    std::size_t each_ = 0;
    std::vector<std::size_t> starts_;
};

// Uninitialized memory that starts on a cache line, and is kept for its next use.
class Scratch {
public:
    std::size_t size() const { return size_; }

    // The contents are lost if it has to grow.
    std::byte* reserve(std::size_t size)
    {
        if (size > size_) {
            *this = {};
            lines_ = std::make_unique_for_overwrite<Line[]>((size + cache_line - 1) / cache_line);
            size_ = size;
        }
        return reinterpret_cast<std::byte*>(lines_.get());
    }

private:
    struct alignas(cache_line) Line : std::array<std::byte, cache_line> {};

    std::unique_ptr<Line[]> lines_;
    std::size_t size_ = 0;
};

} // namespace weft::coll
