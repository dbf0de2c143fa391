#pragma once

#include "api/object.h"
#include "mem/strided_memory.h"

#include <rdma/fi_ext_weft.h>

namespace weft {

// It belongs to no domain, never changes, and is safe for any thread.
class LayoutHandle : public Object<LayoutHandle, fid_weft_layout> {
public:
    static int open(std::size_t element_size, const fi_weft_dim* dimensions, std::size_t count,
                    fid_weft_layout** handle);

    // For one that data is taken from, or `is_written`. Throws if it cannot be used so.
    static const LayoutHandle& for_use(const fid_weft_layout* handle, bool is_written);

    const std::shared_ptr<const Layout>& layout() const { return layout_; }
    // Null if it is contiguous. Throws if it would reach outside the address space.
    std::unique_ptr<GenericDatatype> at(const void* start) const;

private:
    explicit LayoutHandle(std::shared_ptr<const Layout> layout);

    std::shared_ptr<const Layout> layout_;
    bool may_overlap_;
};

// The address of the lowest byte, for a layout whose first element is at `start`. Throws as above.
std::uint64_t lowest_address(const Layout& layout, std::uint64_t start);

} // namespace weft
