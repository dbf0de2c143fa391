#include "mem/reductions.h"

#include "base/bytes.h"
#include "mem/operators.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <array>
#include <cfenv>

namespace weft {
namespace {

template <class Operator, class T>
[[gnu::always_inline]] inline void reduce_each(std::byte* out, const std::byte* left,
                                               const std::byte* right, std::size_t size)
{
#ifndef __clang__ // which checks for overlap as it goes
#pragma GCC ivdep
#endif
    for (std::size_t at = 0; at < size; at += sizeof(T)) {
        T value;
        T operand;
        std::memcpy(&value, left + at, sizeof value);
        std::memcpy(&operand, right + at, sizeof operand);
        if constexpr (sizeof(T) >= sizeof(long double) && !Integer<T>)
            std::memmove(out + at, left + at, sizeof value); // for any padding
        assign(out + at, Operator{}(value, operand));
    }
}

// A loop of a fixed length that needs no check for overlap is one that compilers vectorize at -O2.
template <class Operator, class T>
[[gnu::flatten]] void reduce_portably(std::byte* out, const std::byte* left, const std::byte* right,
                                      std::size_t size)
{
    std::size_t at = 0;
    if constexpr (Real<T> && sizeof(T) <= 8 && !std::same_as<T, Float16>) {
        for (; at + cache_line <= size; at += cache_line)
            reduce_each<Operator, T>(out + at, left + at, right + at, cache_line);
    }
    reduce_each<Operator, T>(out + at, left + at, right + at, size - at);
}

#ifdef __x86_64__

template <class Operator, class T>
[[gnu::flatten, gnu::target("avx2,f16c")]] void
reduce_with_avx2(std::byte* out, const std::byte* left, const std::byte* right, std::size_t size)
{
    std::size_t at = 0;
    if constexpr (std::same_as<T, Float16>) {
        for (; at + sizeof(__m128i) <= size; at += sizeof(__m128i)) {
            std::array<float, 8> values;
            std::array<float, 8> operands;
            _mm256_storeu_ps(values.data(), _mm256_cvtph_ps(_mm_loadu_si128(
                                                reinterpret_cast<const __m128i*>(left + at))));
            _mm256_storeu_ps(operands.data(), _mm256_cvtph_ps(_mm_loadu_si128(
                                                  reinterpret_cast<const __m128i*>(right + at))));
            for (std::size_t i = 0; i < values.size(); ++i)
                values[i] = Operator{}(values[i], operands[i]);
            _mm_storeu_si128(
                reinterpret_cast<__m128i*>(out + at),
                _mm256_cvtps_ph(_mm256_loadu_ps(values.data()), _MM_FROUND_TO_NEAREST_INT));
        }
    }
    reduce_portably<Operator, T>(out + at, left + at, right + at, size - at);
}

#endif

// The type whose code serves for T. Only putting values in order can tell a signed integer from an
// unsigned one, and a complex sum is the sums of its parts.
template <class Operator, class T>
auto equivalent_type()
{
    if constexpr (Integer<T> && !std::same_as<Operator, operators::Min> &&
                  !std::same_as<Operator, operators::Max>)
        return Unsigned<T>{};
    else if constexpr (!Real<T> && std::same_as<Operator, operators::Sum>)
        return typename T::value_type{};
    else
        return T{};
}

// Indexed by Instructions.
using Kernels = std::array<Kernel, 2>;

template <class Operator, class T>
constexpr Kernels kernels_for()
{
    if constexpr (!std::invocable<Operator, T, T>) {
        return {};
    } else {
        using Same = decltype(equivalent_type<Operator, T>());
#ifdef __x86_64__
        if constexpr (Real<Same> && sizeof(Same) <= 8)
            return {reduce_portably<Operator, Same>, reduce_with_avx2<Operator, Same>};
#endif
        return {reduce_portably<Operator, Same>, reduce_portably<Operator, Same>};
    }
}

struct Row {
    std::size_t size;
    std::array<Kernels, 10> by_op;
};

// In the order of enum fi_op.
template <class T>
constexpr Row row_for()
{
    using namespace operators;
    return {sizeof(T),
            {kernels_for<Min, T>(), kernels_for<Max, T>(), kernels_for<Sum, T>(),
             kernels_for<Product, T>(), kernels_for<LogicalOr, T>(), kernels_for<LogicalAnd, T>(),
             kernels_for<BitwiseOr, T>(), kernels_for<BitwiseAnd, T>(),
             kernels_for<LogicalXor, T>(), kernels_for<BitwiseXor, T>()}};
}

template <class... T>
constexpr auto rows_for(std::tuple<T...>)
{
    return std::array{row_for<T>()...};
}

constexpr auto kernel_table = rows_for(Datatypes{});

} // namespace

void run_kernel(Kernel kernel, std::byte* out, const std::byte* left, const std::byte* right,
                std::size_t size)
{
#ifdef __x86_64__
    if ((_mm_getcsr() & ~_MM_EXCEPT_MASK) == _MM_MASK_MASK) [[likely]]
        return kernel(out, left, right, size);
#endif
    femode_t mode;
    fegetmode(&mode);
    fesetmode(FE_DFL_MODE);
    kernel(out, left, right, size);
    fesetmode(&mode);
}

Instructions best_instructions()
{
#ifdef __x86_64__
    // Every processor with AVX2 has F16C, which not every compiler can ask about.
    if (__builtin_cpu_supports("avx2"))
        return Instructions::avx2;
#endif
    return Instructions::portable;
}

std::size_t size_of_datatype(unsigned datatype)
{
    return datatype < kernel_table.size() ? kernel_table[datatype].size : 0;
}

Kernel find_kernel(unsigned datatype, unsigned op, Instructions instructions)
{
    if (datatype >= kernel_table.size() || op >= kernel_table[datatype].by_op.size())
        return nullptr;
    return kernel_table[datatype].by_op[op][static_cast<std::size_t>(instructions)];
}

} // namespace weft
