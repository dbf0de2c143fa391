#pragma once

#include <rdma/fi_ext_weft.h>

#include <vector>

#include "api/object.h"
#include "mem/device/device_buffer.h"
#include "mem/strided_memory.h"

namespace weft {

static_assert(FI_WEFT_MAX_DIMS == Layout::most_dimensions);

// The address of the lowest byte, for a layout whose first element is at `start`.
inline std::uint64_t lowest_address(const Layout& layout, std::uint64_t start)
{
    if (start < layout.before() || start - layout.before() > UINT64_MAX - layout.span())
        throw Error(FI_EOVERFLOW, "a layout at 0x", hex(start),
                    " reaches past an end of the address space");
    return start - layout.before();
}

// It belongs to no domain, never changes, and is safe for any thread.
class LayoutHandle : public Object<LayoutHandle, fid_weft_layout> {
public:
    static int open(std::size_t element_size, const fi_weft_dim* dimensions, std::size_t count,
                    fid_weft_layout** handle)
    {
        if (!handle || (count > 0 && !dimensions))
            return -FI_EINVAL;
        if (element_size == 0)
            throw Error(FI_EINVAL, "a layout's elements cannot be empty");

        std::vector<Dimension> given;
        for (const fi_weft_dim& one :
             std::span{dimensions, std::min(count, Layout::most_dimensions + 1)})
            given.push_back({one.count, one.stride});
        *handle = new LayoutHandle{std::make_shared<const Layout>(element_size, given)};
        return 0;
    }

    // For one that data is taken from, or `is_written`. Throws if it cannot be used so.
    static const LayoutHandle& for_use(const fid_weft_layout* handle, bool is_written)
    {
        const LayoutHandle& self = checked_cast(handle, "layout");
        if (is_written && self.may_overlap_)
            throw Error(FI_EINVAL, "a layout whose elements overlap cannot be written to");
        return self;
    }

    const std::shared_ptr<const Layout>& layout() const { return layout_; }

    // Null if it is contiguous on the host. Throws if it would reach outside the address space.
    std::unique_ptr<GenericDatatype> at(const void* start, device::DeviceTable* devices) const
    {
        if (!start && size > 0)
            throw Error(FI_EINVAL, "a layout's buffer is null");
        lowest_address(*layout_, reinterpret_cast<std::uintptr_t>(start));
        if (auto buffer = device::buffer_at(devices, start, size, layout_))
            return buffer;
        return layout_->is_contiguous()
                   ? nullptr
                   : std::make_unique<StridedMemory>(layout_, const_cast<void*>(start));
    }

private:
    explicit LayoutHandle(std::shared_ptr<const Layout> layout)
        : Object(FI_CLASS_UNSPEC, nullptr), layout_(std::move(layout)),
          may_overlap_(layout_->may_overlap())
    {
        size = layout_->size();
    }

    std::shared_ptr<const Layout> layout_;
    bool may_overlap_;
};

} // namespace weft
