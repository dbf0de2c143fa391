#pragma once

#include "mem/generic_datatype.h"
#include "mem/layout.h"

#include <memory>

namespace weft {

// A layout at some address.
class StridedMemory final : public GenericDatatype {
public:
    // `start` is the first element.
    StridedMemory(std::shared_ptr<const Layout> layout, void* start)
        : layout_(std::move(layout)), start_(static_cast<std::byte*>(start))
    {}

    void read(std::size_t offset, MutableBytes to) const override;
    void write(std::size_t offset, Bytes from) override;

private:
    std::shared_ptr<const Layout> layout_;
    std::byte* start_;
};

} // namespace weft
