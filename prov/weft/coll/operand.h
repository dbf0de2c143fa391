#pragma once

#include "base/medium.h"

namespace weft::coll {

// A place in a buffer that may be a medium.
class Operand {
public:
    Operand() = default;
    explicit Operand(const void* start) : start_(static_cast<std::byte*>(const_cast<void*>(start)))
    {}
    explicit Operand(Medium& medium) : medium_(&medium) {}

    Operand operator+(std::size_t size) const
    {
        Operand later = *this;
        if (medium_)
            later.offset_ += size;
        else if (size > 0)
            later.start_ += size;
        return later;
    }
    bool operator==(const Operand&) const = default;

    bool is_plain() const { return !medium_; }
    std::byte* data() const { return start_; } // if it is plain

    void read(MutableBytes to) const
    {
        if (medium_)
            medium_->read(offset_, to);
        else
            copy_bytes(to.data(), start_, to.size());
    }

    void write(Bytes from) const
    {
        if (medium_)
            medium_->write(offset_, from);
        else
            copy_bytes(start_, from.data(), from.size());
    }

    // Does nothing if that is the same place.
    void copy_from(Operand from, std::size_t size) const;

private:
    std::byte* start_ = nullptr;
    Medium* medium_ = nullptr;
    std::size_t offset_ = 0;
};

} // namespace weft::coll
