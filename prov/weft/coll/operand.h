#pragma once

#include "mem/generic_datatype.h"

namespace weft::coll {

// A place in a buffer that may be a generic datatype.
class Operand {
public:
    Operand() = default;
    explicit Operand(const void* start) : start_(static_cast<std::byte*>(const_cast<void*>(start)))
    {}
    explicit Operand(GenericDatatype& generic) : generic_(&generic) {}

    Operand operator+(std::size_t size) const
    {
        Operand later = *this;
        if (generic_)
            later.offset_ += size;
        else if (size > 0)
            later.start_ += size;
        return later;
    }
    bool operator==(const Operand&) const = default;

    bool is_plain() const { return !generic_; }
    std::byte* data() const { return start_; } // if it is plain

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

    // Does nothing if that is the same place.
    void copy_from(Operand from, std::size_t size) const;

private:
    std::byte* start_ = nullptr;
    GenericDatatype* generic_ = nullptr;
    std::size_t offset_ = 0;
};

} // namespace weft::coll
