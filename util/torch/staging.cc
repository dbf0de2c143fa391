#include "staging.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty.h>
#include <c10/core/StreamGuard.h>

namespace weft::pytorch {

namespace {

bool overlap(const at::Tensor& one, const at::Tensor& other)
{
    const auto start = [](const at::Tensor& dense) {
        return reinterpret_cast<std::uintptr_t>(dense.const_data_ptr());
    };
    return other.defined() && start(one) < start(other) + other.nbytes() &&
           start(other) < start(one) + one.nbytes();
}

// Calls `visit` with each tensor, and its part of `flat` in the same shape.
void for_each_part(Tensors tensors, const at::Tensor& flat, const auto& visit)
{
    std::int64_t start = 0;
    for (const at::Tensor& tensor : tensors) {
        visit(tensor, flat.narrow(0, start, tensor.numel()).view(tensor.sizes()));
        start += tensor.numel();
    }
}

} // namespace

bool Staging::is_usable(const at::Tensor& tensor) const
{
    return (tensor.is_cpu() || (tensor.is_cuda() && has_device_memory_)) &&
           tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

at::Tensor Staging::stage(Tensors tensors, Type type, bool is_read, bool is_written,
                          const at::Tensor& avoided)
{
    std::int64_t count = 0;
    for (const at::Tensor& tensor : tensors) {
        TORCH_CHECK(tensor.layout() == at::kStrided && !tensor.is_nested() &&
                        !tensor.is_quantized(),
                    "weft supports only plain dense tensors, and sparse COO ones in all_reduce");
        if (is_written)
            at::assert_no_internal_overlap(tensor);
        follow_stream_of(tensor);
        count += tensor.numel();
    }
    const at::Tensor& first = tensors.front();
    const at::ScalarType staged_type = type.value_or(first.scalar_type());
    if (tensors.size() == 1 && staged_type == first.scalar_type() && is_usable(first) &&
        !overlap(first, avoided))
        return held_.emplace_back(first);

    const at::Tensor flat = at::empty({count}, staged_type);
    if (is_read)
        for_each_part(tensors, flat, [](auto& tensor, const auto& part) { part.copy_(tensor); });
    if (is_written) {
        afterwards([flat, tensors = tensors.vec()] {
            for_each_part(tensors, flat,
                          [](auto& tensor, const auto& part) { tensor.copy_(part); });
        });
    }
    return held_.emplace_back(flat);
}

void Staging::copy_afterwards(const at::Tensor& source, Tensors copies)
{
    for (const at::Tensor& copy : copies) {
        if (!copy.is_same(source))
            afterwards([source, copy] { copy.copy_(source); });
    }
}

void Staging::follow_stream_of(const at::Tensor& tensor)
{
    if (tensor.is_cpu())
        return;
    TORCH_CHECK(!stream_ || stream_->device() == tensor.device(),
                "weft supports only one GPU in a call");
    stream_ = c10::impl::VirtualGuardImpl{tensor.device().type()}.getStream(tensor.device());
    stream_->synchronize();
}

void Staging::finish() const
{
    if (steps_.empty())
        return;
    const OutsideAutograd outside_autograd;
    const c10::OptionalStreamGuard on_callers_stream{stream_};
    std::for_each(steps_.rbegin(), steps_.rend(), [](const auto& step) { step(); });
    // The results are then ready for every stream.
    if (stream_)
        stream_->synchronize();
}

} // namespace weft::pytorch
