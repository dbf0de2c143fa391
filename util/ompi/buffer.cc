#include "buffer.h"

#include <algorithm>
#include <array>
#include <span>

#include "endpoint.h"
#include "error.h"

namespace weft::ompi {
namespace {

class Convertor {
public:
    Convertor(const Data& data, decltype(opal_convertor_copy_and_prepare_for_send) prepare)
    {
        OBJ_CONSTRUCT(&state_, opal_convertor_t);
        prepare(ompi_mpi_local_convertor, &data.type->super, data.count, data.base, 0, &state_);
    }
    Convertor(const Convertor&) = delete;
    Convertor& operator=(const Convertor&) = delete;
    ~Convertor() { OBJ_DESTRUCT(&state_); }

    // Returns true at the end of the data.
    bool step(decltype(opal_convertor_pack) function, iovec* pieces, std::uint32_t& count)
    {
        std::size_t size = pieces->iov_len;
        return function(&state_, pieces, &count, &size) != 0;
    }

private:
    opal_convertor_t state_;
};

class Dimensions {
public:
    bool add(std::size_t count, std::ptrdiff_t stride)
    {
        if (count == 0 || size_ == dims_.size())
            return false;
        if (count > 1)
            dims_[size_++] = {count, stride};
        elements_ *= count;
        return true;
    }

    // Takes the loops of a description that has a single element inside them.
    bool add_loops(const dt_type_desc_t& description, std::ptrdiff_t& displacement)
    {
        const std::size_t depth = description.used / 2;
        if (description.used % 2 == 0)
            return false;
        for (const dt_elem_desc_t& each : std::span{description.desc, depth}) {
            if (each.elem.common.type != OPAL_DATATYPE_LOOP ||
                !add(each.loop.loops, each.loop.extent))
                return false;
        }
        const ddt_elem_desc_t& element = description.desc[depth].elem;
        displacement = element.disp;
        return (element.common.flags & OPAL_DATATYPE_FLAG_DATA) &&
               add(element.count, element.extent);
    }

    // Whether each dimension steps over all that the finer ones span. Others may overlap.
    bool are_nested(std::size_t element_size) const
    {
        auto sorted = dims_;
        const std::span used{sorted.data(), size_};
        std::ranges::sort(used, {}, [](const fi_weft_dim& dim) { return std::abs(dim.stride); });
        std::size_t span = element_size;
        for (const fi_weft_dim& dim : used) {
            const auto stride = static_cast<std::size_t>(std::abs(dim.stride));
            if (stride < span)
                return false;
            span += stride * (dim.count - 1);
        }
        return true;
    }

    Handle<fid_weft_layout> open(std::size_t size) const
    {
        fid_weft_layout* layout = nullptr;
        if (are_nested(size / elements_))
            endpoint->weft->layout_open(size / elements_, dims_.data(), size_, &layout);
        return Handle<fid_weft_layout>{layout};
    }

private:
    std::array<fi_weft_dim, FI_WEFT_MAX_DIMS> dims_{};
    std::size_t size_ = 0;
    std::size_t elements_ = 1;
};

// That pins nothing, so there is no cache. Null if weft refuses the memory.
Handle<fid_mr> open_device_region(void* start, std::size_t size)
{
    const iovec piece{start, size};
    fi_mr_attr attributes{};
    attributes.mr_iov = &piece;
    attributes.iov_count = 1;
    attributes.access = FI_SEND | FI_RECV | FI_READ | FI_WRITE;
    attributes.iface = FI_HMEM_CUDA;
    fid_mr* region = nullptr;
    fi_mr_regattr(endpoint->domain.get(), &attributes, 0, &region);
    return Handle<fid_mr>{region};
}

} // namespace

#if OMPI_MAJOR_VERSION >= 5
std::string_view look_for_accelerator()
{
    const std::string_view name =
        opal_accelerator_base_selected_component.base_version.mca_component_name;
    has_accelerator = name != "null";
    return name;
}

bool is_on_accelerator(const void* address)
{
    int device = 0;
    std::uint64_t flags = 0;
    return opal_accelerator.check_addr(address, &device, &flags) > 0;
}
#else
std::string_view look_for_accelerator()
{
    return "null";
}

bool is_on_accelerator(const void*)
{
    return false;
}
#endif

void Data::pack(void* packed) const
{
    iovec all{packed, size()};
    std::uint32_t one = 1;
    Convertor{*this, opal_convertor_copy_and_prepare_for_send}.step(opal_convertor_pack, &all, one);
}

void Data::unpack(const void* packed, std::size_t size) const
{
    iovec all{const_cast<void*>(packed), size};
    std::uint32_t one = 1;
    Convertor{*this, opal_convertor_copy_and_prepare_for_recv}.step(opal_convertor_unpack, &all,
                                                                    one);
}

std::vector<Range> ranges_of(const Data& data, std::size_t size)
{
    const auto address_of = [](const void* at) { return reinterpret_cast<std::uintptr_t>(at); };
    if (data.is_contiguous())
        return {{address_of(data.first_byte()), size}};

    std::vector<Range> ranges;
    Convertor convertor{data, opal_convertor_copy_and_prepare_for_send};
    for (bool is_at_end = false; !is_at_end && size > 0;) {
        std::array<iovec, 64> pieces{};
        std::uint32_t count = pieces.size();
        is_at_end = convertor.step(opal_convertor_raw, pieces.data(), count);
        for (const iovec& piece : std::span{pieces.data(), count}) {
            const Range range{address_of(piece.iov_base), std::min(piece.iov_len, size)};
            size -= range.size;
            if (!ranges.empty() && ranges.back().address + ranges.back().size == range.address)
                ranges.back().size += range.size;
            else if (range.size > 0)
                ranges.push_back(range);
        }
    }
    return ranges;
}

Strided layout_of(const Data& data)
{
    const opal_datatype_t& type = data.type->super;
    // The optimizer merges neighbours, which makes some types regular and others less so.
    for (const dt_type_desc_t* description : {&type.opt_desc, &type.desc}) {
        Dimensions dims;
        std::ptrdiff_t displacement = 0;
        if (data.size() > 0 && dims.add(data.count, type.ub - type.lb) &&
            dims.add_loops(*description, displacement))
            return {dims.open(data.size()), data.base + displacement};
    }
    return {};
}

Buffer::Adapter::~Adapter()
{
    OMPI_DATATYPE_RELEASE(destination.type);
}

void Buffer::adapt(const Data& data, unsigned use)
{
    auto adapter = std::make_unique<Adapter>();
    const bool takes_device = (use & may_be_on_device) && endpoint->has_device_memory;
    if (data.is_contiguous()) { // and so on a device
        if (takes_device)
            adapter->region = open_device_region(start_, size_);
    } else if ((use & may_be_strided) && (takes_device || data.is_in_host_memory())) {
        Strided strided = layout_of(data);
        adapter->layout = std::move(strided.layout);
        start_ = strided.first_element;
    }
    if (!adapter->layout && !adapter->region) {
        adapter->packed = std::make_unique_for_overwrite<std::byte[]>(size_);
        start_ = adapter->packed.get();
        if (use & is_read)
            data.pack(start_);
        if (use & is_written) {
            adapter->destination = data;
            OMPI_DATATYPE_RETAIN(data.type);
        }
    }
    adapter_ = std::move(adapter);
}

void Buffer::release_adapter(std::size_t written)
{
    if (written > 0 && adapter_->destination.count > 0)
        adapter_->destination.unpack(start_, written);
    adapter_.reset();
}

} // namespace weft::ompi
