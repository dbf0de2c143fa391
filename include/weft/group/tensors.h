// Collectives on named tensors, which ranks may submit in any order and from any thread.
#pragma once

#include <weft/group/group.h>

namespace weft::runtime {
class TensorEngine;
}

namespace weft {
inline namespace v1 {

inline constexpr int cpu_device = -1;

// Contiguous elements in row-major order. It owns none.
struct Tensor {
    // For a framework that knows its types only at run time. A device is a CUDA ordinal, and
    // needs Group::has_device_memory() at every rank.
    Tensor(void* data, DataType type, const Indices& shape, int device = cpu_device)
        : data{data}, type{type}, device{device}, shape{shape}
    {}

    template <Number T>
    Tensor(T* data, const Indices& shape)
        : Tensor{const_cast<std::remove_const_t<T>*>(data), data_type_of<T>(), shape}
    {
        is_read_only = std::is_const_v<T>;
    }

    template <std::ranges::contiguous_range Range>
    requires std::ranges::borrowed_range<Range> && Number<std::ranges::range_value_t<Range>>
    Tensor(Range&& values) // NOLINT(bugprone-forwarding-reference-overload): it is constrained
        : Tensor{std::ranges::data(values), {std::ranges::size(values)}}
    {}

    void* data;
    DataType type;
    bool is_read_only = false;
    int device;
    Indices shape;
};

// Every rank's tensor, one after another along the first dimension.
struct GatheredTensor {
    template <Number T>
    std::span<const T> values() const
    {
        expect(data_type_of<T>());
        return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
    }
    void expect(DataType wanted) const; // Throws if it has another type.

    DataType type{};
    Indices shape{};
    std::vector<std::int64_t> rows{}; // each rank's first dimension
    std::vector<std::byte> bytes{};
};

// Rank 0's hold for all.
struct TensorOptions {
    // Small tensors travel together, up to this many bytes. 0 sends each on its own.
    std::size_t fusion_bytes = std::size_t{256} * 1024;
    // How long a tensor waits for company, unless a thread waits for it.
    std::chrono::microseconds cycle = std::chrono::milliseconds{1};
    // When a tensor that some ranks have not submitted is reported, and when it fails.
    std::chrono::milliseconds stall_warning = std::chrono::minutes{1};
    std::chrono::milliseconds stall_timeout = std::chrono::minutes{10};
};

// Since the start, at this rank.
struct TensorStatistics {
    std::uint64_t tensors = 0;    // that were carried out
    std::uint64_t negotiated = 0; // of those, the ones that went through rank 0
    std::uint64_t transfers = 0;  // the collectives that carried them
};

class Tensors {
public:
    // Collective. It then stands on its own, and is not ordered with the group's operations.
    explicit Tensors(Group& group, const TensorOptions& options = {});
    Tensors(Tensors&&) noexcept;
    Tensors& operator=(Tensors&&) noexcept;
    ~Tensors(); // Shuts down.

    // A name can be used again once its future is ready. The first two work in place.
    Future<> allreduce(std::string_view name, const Tensor& tensor, Op op = Op::sum);
    Future<> broadcast(std::string_view name, const Tensor& tensor, int root);
    Future<GatheredTensor> allgather(std::string_view name, const Tensor& tensor);

    // Waits for what this rank has submitted. Whatever it has not then fails at the others.
    void shutdown();

    TensorStatistics statistics() const;

private:
    runtime::TensorEngine& engine() const;

    std::unique_ptr<runtime::TensorEngine> engine_;
};

} // namespace v1
} // namespace weft
