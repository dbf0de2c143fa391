// Memory that a list of iovecs cannot describe, and that is reached only by copying.
#pragma once

#include "base/bytes.h"

namespace weft {

// Offsets count its bytes in the order in which they travel.
class GenericDatatype {
public:
    virtual ~GenericDatatype() = default;

    virtual void read(std::size_t offset, MutableBytes to) const = 0;
    virtual void write(std::size_t offset, Bytes from) = 0;
};

} // namespace weft
