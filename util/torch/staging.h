// The memory of one call. A tensor is used where it lies if it can be, and otherwise through a
// dense copy on the host.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>
#include <c10/core/Stream.h>

#include <functional>

namespace weft::pytorch {

using Tensors = at::ArrayRef<at::Tensor>;

// Copies are not the program's own operations, and may run on a thread that lacks its modes.
struct OutsideAutograd {
    at::AutoDispatchBelowADInplaceOrView below;
    at::NoGradGuard no_grad;
};

class Staging {
public:
    explicit Staging(bool has_device_memory) : has_device_memory_{has_device_memory} {}

    // Each gives a dense tensor that has those tensors end to end, in their own type by default.
    using Type = std::optional<at::ScalarType>;
    at::Tensor input(Tensors tensors, Type type = {}) { return stage(tensors, type, true, false); }
    at::Tensor in_place(Tensors tensors, Type type = {})
    {
        return stage(tensors, type, true, true);
    }
    // It never overlaps the call's staged input.
    at::Tensor output(Tensors tensors, Type type = {}, const at::Tensor& input = {})
    {
        return stage(tensors, type, false, true, input);
    }

    // Once the call has succeeded, these steps and the copies back run, the last first.
    void afterwards(std::function<void()> step) { steps_.push_back(std::move(step)); }
    void copy_afterwards(const at::Tensor& source, Tensors copies);
    bool has_steps() const { return !steps_.empty(); }
    void finish() const;

    // Waits for the kernels that the caller has started on that tensor's device, if it has one.
    void follow_stream_of(const at::Tensor& tensor);
    const std::optional<c10::Stream>& stream() const { return stream_; }

private:
    at::Tensor stage(Tensors tensors, Type type, bool is_read, bool is_written,
                     const at::Tensor& avoided = {});
    bool is_usable(const at::Tensor& tensor) const;

    bool has_device_memory_;
    c10::SmallVector<at::Tensor, 2> held_;
    std::vector<std::function<void()>> steps_;
    std::optional<c10::Stream> stream_;
};

} // namespace weft::pytorch
