#include "pending_writes.h"

#include "operation.h"

#include <ATen/EmptyTensor.h>

namespace weft::pytorch {

namespace {

struct Range {
    std::uintptr_t start = 0;
    std::uintptr_t end = 0;
};

// A sparse tensor gets new storage, so its own address stands for it.
Range range_of(const at::Tensor& tensor)
{
    if (tensor.layout() != at::kStrided || tensor.is_nested()) {
        const auto self = reinterpret_cast<std::uintptr_t>(tensor.unsafeGetTensorImpl());
        return {self, self + 1};
    }
    if (tensor.numel() == 0)
        return {};
    const auto start = reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr());
    return {start, start + at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(),
                                                            tensor.itemsize())};
}

auto overlapping(auto& writes, Range range)
{
    const auto end = writes.lower_bound(range.end);
    auto first = end;
    while (first != writes.begin() && std::prev(first)->second.end > range.start)
        --first;
    return std::pair{first, end};
}

} // namespace

void PendingWrites::settle(Tensors tensors)
{
    std::vector<std::weak_ptr<Operation>> writers;
    std::unique_lock lock{mutex_};
    if (writes_.empty())
        return;
    for (const at::Tensor& tensor : tensors) {
        for (auto [write, end] = overlapping(writes_, range_of(tensor)); write != end; ++write)
            writers.push_back(write->second.writer);
    }
    lock.unlock();
    for (const auto& writer : writers) {
        if (const auto operation = writer.lock(); operation && operation->wait_until(never))
            operation->collect();
    }
}

void PendingWrites::add(Tensors tensors, const std::shared_ptr<Operation>& writer)
{
    const std::lock_guard guard{mutex_};
    if (writes_.size() >= next_sweep_) {
        std::erase_if(writes_, [](const auto& write) { return write.second.writer.expired(); });
        next_sweep_ = 2 * writes_.size() + 16;
    }
    for (const at::Tensor& tensor : tensors) {
        Range range = range_of(tensor);
        for (auto [write, end] = overlapping(writes_, range); write != end;) {
            // It is either settled, or this writer's own, such as the next column of a matrix.
            if (!write->second.writer.owner_before(writer) &&
                !writer.owner_before(write->second.writer))
                range = {std::min(range.start, write->first),
                         std::max(range.end, write->second.end)};
            write = writes_.erase(write);
        }
        if (range.start != range.end)
            writes_[range.start] = {range.end, writer};
    }
}

} // namespace weft::pytorch
