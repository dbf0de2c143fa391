#include "api/ops/device_buffers.h"

#include "api/descriptor.h"
#include "mem/device/device_buffer.h"

namespace weft {
namespace {

bool is_within(const iovec& piece, const Region& region)
{
    return std::ranges::any_of(region.memory().pieces, [&](const iovec& registered) {
        const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(piece.iov_base) -
                                      reinterpret_cast<std::uintptr_t>(registered.iov_base);
        return offset <= registered.iov_len && piece.iov_len <= registered.iov_len - offset;
    });
}

} // namespace

std::unique_ptr<GenericDatatype> device_buffer_of(BufferView buffer, void* const* descriptors)
{
    if (!descriptors)
        return nullptr;
    std::array<device::Piece, iov_limit> pieces;
    for (std::size_t i = 0; i < buffer.pieces.size(); ++i) {
        const iovec& piece = buffer.pieces[i];
        const auto* descriptor = static_cast<const Descriptor*>(descriptors[i]);
        const Region* region = descriptor && piece.iov_len > 0 ? &descriptor->region : nullptr;
        pieces[i] = {piece, region ? region->device() : nullptr};
        if (region && region->device() && !is_within(piece, *region)) {
            throw Error(FI_EINVAL, "the ", piece.iov_len, " bytes at 0x",
                        hex(reinterpret_cast<std::uintptr_t>(piece.iov_base)),
                        " are not in the device region of their descriptor");
        }
    }
    return device::buffer_of({pieces.data(), buffer.pieces.size()});
}

ContextWrapper& Wrapping::wrapper()
{
    if (!wrapper_)
        start_with(std::make_unique<ContextWrapper>(ContextWrapper{context_, nullptr}));
    return *wrapper_;
}

void Wrapping::start_with(std::unique_ptr<ContextWrapper> wrapper)
{
    wrapper_ = std::move(wrapper);
    flags_ |= op_flag::wrapped;
    context_ = wrapper_.get();
}

void Wrapping::adopt(BufferView& buffer, std::unique_ptr<GenericDatatype> generic)
{
    if (!generic)
        return;
    has_device_memory_ |= generic->is_on_device();
    buffer = BufferView::of(wrapper().keep(std::move(generic)), buffer.size);
}

void Wrapping::adopt_device_buffers(SendRequest& request, void* const* descriptors)
{
    adopt(request.payload, device_buffer_of(request.payload, descriptors));
}

void Wrapping::adopt_device_buffers(RmaRequest& request, const RmaDescriptors& descriptors)
{
    adopt(request.source, device_buffer_of(request.source, descriptors.source));
    adopt(request.compare, device_buffer_of(request.compare, descriptors.compare));
    adopt(request.result, device_buffer_of(request.result, descriptors.result));
}

void Wrapping::adopt_device_buffers(ReceiveRequest& request, void* const* descriptors)
{
    BufferView& buffer = request.buffer;
    const BufferView given = buffer;
    adopt(buffer, device_buffer_of(buffer, descriptors));
    if (!has_device_memory_)
        return;
    wrapper_->buffer = given.pieces.front().iov_base;
    if (flags_ & FI_MULTI_RECV) // Its slices are cut by their addresses.
        buffer = given;
}

} // namespace weft
