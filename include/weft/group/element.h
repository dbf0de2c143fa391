// The types of element that the fabric can reduce, and how.
#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace weft {
inline namespace v1 {

enum class DataType : std::uint8_t {
    uint8,
    int8,
    uint16,
    int16,
    uint32,
    int32,
    uint64,
    int64,
    float16,
    bfloat16,
    float32,
    float64,
    complex64,
    complex128,
    boolean,
    opaque, // any other plain data
};

// On bool, sum, max and bit_or mean "any", and product, min and bit_and mean "all".
enum class Op : std::uint8_t { sum, product, min, max, bit_and, bit_or, bit_xor };

// C++20 has neither. These only hold the bits.
struct Float16 {
    std::uint16_t bits;
};
struct BFloat16 {
    std::uint16_t bits;
};

template <class T>
consteval DataType data_type_of()
{
    using enum DataType;
    using U = std::remove_cv_t<T>;
    if constexpr (std::is_same_v<U, bool>)
        return boolean;
    else if constexpr (std::is_same_v<U, std::byte>)
        return uint8;
    else if constexpr (std::is_integral_v<U> && std::is_signed_v<U> && sizeof(U) <= 8)
        return sizeof(U) == 1 ? int8 : sizeof(U) == 2 ? int16 : sizeof(U) == 4 ? int32 : int64;
    else if constexpr (std::is_integral_v<U> && sizeof(U) <= 8)
        return sizeof(U) == 1 ? uint8 : sizeof(U) == 2 ? uint16 : sizeof(U) == 4 ? uint32 : uint64;
    else if constexpr (std::is_same_v<U, Float16>)
        return float16;
    else if constexpr (std::is_same_v<U, BFloat16>)
        return bfloat16;
    else if constexpr (std::is_same_v<U, float>)
        return float32;
    else if constexpr (std::is_same_v<U, double>)
        return float64;
    else if constexpr (std::is_same_v<U, std::complex<float>>)
        return complex64;
    else if constexpr (std::is_same_v<U, std::complex<double>>)
        return complex128;
    else
        return opaque;
}

template <class T>
concept Number = data_type_of<T>()
!= DataType::opaque;

} // namespace v1
} // namespace weft
