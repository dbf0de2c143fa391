// Tensors as libweftgroup takes them.
#pragma once

#include <weft/group/element.h>

#include <ATen/core/Tensor.h>

#include <span>

namespace weft::pytorch {

template <class T>
std::span<T> span_of(const at::Tensor& dense)
{
    return {static_cast<T*>(dense.data_ptr()), dense.nbytes() / sizeof(T)};
}

// Calls `visit` with a value of the type that such elements travel as. The rest travel as bytes.
auto with_element(at::ScalarType type, const auto& visit)
{
    switch (type) {
    case at::kBool:
        return visit(bool{});
    case at::kChar:
        return visit(std::int8_t{});
    case at::kShort:
        return visit(std::int16_t{});
    case at::kInt:
        return visit(std::int32_t{});
    case at::kLong:
        return visit(std::int64_t{});
    case at::kUInt16:
        return visit(std::uint16_t{});
    case at::kUInt32:
        return visit(std::uint32_t{});
    case at::kUInt64:
        return visit(std::uint64_t{});
    case at::kHalf:
        return visit(Float16{});
    case at::kBFloat16:
        return visit(BFloat16{});
    case at::kFloat:
        return visit(float{});
    case at::kDouble:
        return visit(double{});
    case at::kComplexFloat:
        return visit(std::complex<float>{});
    case at::kComplexDouble:
        return visit(std::complex<double>{});
    default:
        return visit(std::uint8_t{});
    }
}

// Calls `visit` with a span over each of these dense tensors, which have one type.
auto with_spans(const auto& visit, const at::Tensor& first, const auto&... rest)
{
    return with_element(first.scalar_type(),
                        [&]<class T>(T) { return visit(span_of<T>(first), span_of<T>(rest)...); });
}

// How many elements of such a span make one of the tensor.
inline std::size_t width_of(const at::Tensor& tensor)
{
    return with_element(tensor.scalar_type(),
                        [&](auto element) { return tensor.itemsize() / sizeof element; });
}

} // namespace weft::pytorch
