// Where a buffer's bytes lie on a device, and the copies that pack and unpack them.
#pragma once

#include "mem/device/driver.h"
#include "mem/layout.h"

namespace weft::device {

struct Placement {
    // Both only start the copies.
    void copy_out(Stream& stream, std::size_t offset, MutableBytes to) const;
    void copy_in(Stream& stream, std::size_t offset, Bytes from) const;

    std::byte* start; // of the first element
    std::size_t size;
    std::shared_ptr<const Layout> layout{}; // null if it is contiguous
};

} // namespace weft::device
