// libfabric's datatypes and operations as C++ types, for atomics and for reductions.
//
// An operator takes the value at the target first. It can be called with exactly the datatypes
// that libfabric defines it for, so std::invocable tells whether a pair is valid.
#pragma once

#include <bit>
#include <complex>
#include <concepts>
#include <cstring>
#include <functional>
#include <limits>
#include <tuple>

#include "mem/short_floats.h"

namespace weft {

using Int128 = __int128_t;
using UInt128 = __uint128_t;

// In the order of enum fi_datatype. The last two came with libfabric 2.
using Datatypes = std::tuple<std::int8_t, std::uint8_t, std::int16_t, std::uint16_t, std::int32_t,
                             std::uint32_t, std::int64_t, std::uint64_t, float, double,
                             std::complex<float>, std::complex<double>, long double,
                             std::complex<long double>, Int128, UInt128, Float16, BFloat16>;

template <class T>
concept Integer = std::integral<T> || std::same_as<T, Int128> || std::same_as<T, UInt128>;

// All but the complex types.
template <class T>
concept Real = Integer<T> || std::convertible_to<T, float>;

template <class T>
using Unsigned = std::tuple_element_t<
    std::countr_zero(sizeof(T)),
    std::tuple<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t, UInt128>>;

// An x87 number fills 10 of its bytes. The rest stay as they were, rather than show weft's stack.
template <class T>
void assign(void* bits, T value)
{
    if constexpr (Real<T>) {
        constexpr bool is_x87 = std::floating_point<T> && std::numeric_limits<T>::digits == 64;
        std::memcpy(bits, &value, is_x87 ? 10 : sizeof value);
    } else {
        assign(bits, value.real());
        assign(static_cast<std::byte*>(bits) + sizeof value / 2, value.imag());
    }
}

namespace operators {

// Integers wrap around, which C++ promises only for unsigned ones that are not promoted to int.
template <class Function>
struct Arithmetic {
    template <class T>
    T operator()(T value, T operand) const
    {
        if constexpr (Integer<T>) {
            using Wide = std::conditional_t<(sizeof(T) > 8), UInt128, std::uint64_t>;
            return static_cast<T>(Function{}(static_cast<Wide>(value), static_cast<Wide>(operand)));
        } else {
            return static_cast<T>(Function{}(value, operand));
        }
    }
};

template <class Function>
struct Logical {
    template <class T>
    T operator()(T value, T operand) const
    {
        return static_cast<T>(Function{}(value != T{}, operand != T{}));
    }
};

template <class Function>
struct Bitwise {
    template <Integer T>
    T operator()(T value, T operand) const
    {
        return static_cast<T>(Function{}(value, operand));
    }
};

// A NaN on either side leaves the value as it is.
template <class Beats>
struct Extreme {
    template <Real T>
    T operator()(T value, T operand) const
    {
        return Beats{}(operand, value) ? operand : value;
    }
};

using Min = Extreme<std::less<>>;
using Max = Extreme<std::greater<>>;
using Sum = Arithmetic<std::plus<>>;
using Difference = Arithmetic<std::minus<>>;
using Product = Arithmetic<std::multiplies<>>;
using LogicalOr = Logical<std::logical_or<>>;
using LogicalAnd = Logical<std::logical_and<>>;
using LogicalXor = Logical<std::not_equal_to<>>;
using BitwiseOr = Bitwise<std::bit_or<>>;
using BitwiseAnd = Bitwise<std::bit_and<>>;
using BitwiseXor = Bitwise<std::bit_xor<>>;

} // namespace operators

} // namespace weft
