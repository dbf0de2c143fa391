#include "atomic_reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <cstring>

namespace weft::test {
namespace {

using Family = Datatype::Family;

// Each of these says how a datatype is stored, and computes with `Value`.
template <class T>
struct Plain {
    using Value = T;
    using Stored = T;

    static Value get(const std::uint8_t* from)
    {
        T value;
        std::memcpy(&value, from, sizeof value);
        return value;
    }
    static void put(std::uint8_t* to, Value value) { std::memcpy(to, &value, sizeof value); }
};

// Computes in double, and rounds by searching for the nearest value that exists.
template <int fraction_bits, int bias>
struct Short {
    using Value = double;
    using Stored = std::uint16_t;
    static constexpr unsigned infinity = 0x7fff >> fraction_bits << fraction_bits;

    // For `infinity` this is the power of two that the next value would have been.
    static double magnitude(unsigned bits)
    {
        const int exponent = static_cast<int>(bits >> fraction_bits);
        const unsigned fraction = bits % (1U << fraction_bits);
        return std::ldexp(fraction + (exponent > 0 ? 1U << fraction_bits : 0),
                          std::max(exponent, 1) - bias - fraction_bits);
    }

    static Value get(const std::uint8_t* from)
    {
        const unsigned bits = Plain<Stored>::get(from);
        const unsigned rest = bits & 0x7fff;
        const double not_finite = rest == infinity ? INFINITY : NAN;
        return std::copysign(rest < infinity ? magnitude(rest) : not_finite,
                             bits & 0x8000 ? -1 : 1);
    }

    static void put(std::uint8_t* to, Value value)
    {
        const double wanted = std::abs(value);
        unsigned bits = 0;
        for (unsigned step = 0x4000; step > 0; step /= 2)
            bits += bits + step <= infinity && magnitude(bits + step) <= wanted ? step : 0;
        const double middle = (magnitude(bits) + magnitude(bits + 1)) / 2;
        if (bits < infinity && (wanted > middle || (wanted == middle && bits % 2 == 1)))
            ++bits;
        Plain<Stored>::put(to,
                           std::isnan(value) ? 0x7fff : bits | (std::signbit(value) ? 0x8000 : 0));
    }
};

template <class T>
T draw_real(Random& random)
{
    using Limits = std::numeric_limits<T>;
    const auto special = std::to_array<T>(
        {0, 1, 2, 3, Limits::infinity(), Limits::quiet_NaN(), Limits::max(), Limits::denorm_min()});
    const T magnitude = random.below(2) == 0 ? special[random.below(special.size())]
                                             : std::ldexp(static_cast<T>(random.next()),
                                                          -static_cast<int>(random.below(100)));
    return random.below(2) == 0 ? magnitude : -magnitude;
}

template <class Format, Family family>
void draw(Random& random, std::uint8_t* to)
{
    using Value = typename Format::Value;
    if constexpr (family == Family::complex) {
        using Part = typename Value::value_type;
        const bool is_zero = random.below(4) == 0;
        const Part real = is_zero ? 0 : draw_real<Part>(random);
        Format::put(to, {real, is_zero ? 0 : draw_real<Part>(random)});
    } else if constexpr (family == Family::real && sizeof(typename Format::Stored) > 2) {
        Format::put(to, draw_real<Value>(random));
    } else if (random.below(3) == 0) {
        Format::put(to, static_cast<Value>(static_cast<int>(random.below(5)) - 2));
    } else {
        std::generate_n(to, sizeof(typename Format::Stored), [&] { return random.next(); });
    }
}

template <class Value>
Value arithmetic(fi_op op, Value a, Value b)
{
    if (op == FI_PROD)
        return a * b;
    return op == FI_SUM ? a + b : a - b;
}

template <class Value, Family family>
Value outcome(fi_op op, Value cell, Value operand, Value compare)
{
    const Value zero{};
    if constexpr (family == Family::integer) {
        if (op == FI_SUM || op == FI_PROD || op == diff)
            return static_cast<Value>(arithmetic<__uint128_t>(op, cell, operand));
        if (op == FI_BOR || op == FI_BAND)
            return op == FI_BOR ? cell | operand : cell & operand;
        if (op == FI_BXOR || op == FI_MSWAP)
            return op == FI_BXOR ? cell ^ operand : (operand & compare) | (cell & ~compare);
    } else if (op == FI_SUM || op == FI_PROD || op == diff) {
        return arithmetic(op, cell, operand);
    }
    if (op == FI_LOR || op == FI_LAND || op == FI_LXOR) {
        const int truths = (cell != zero) + (operand != zero);
        return Value(op == FI_LOR ? truths > 0 : truths == (op == FI_LAND ? 2 : 1));
    }

    bool swaps = op == FI_ATOMIC_WRITE || (op == FI_CSWAP && compare == cell) ||
                 (op == FI_CSWAP_NE && compare != cell);
    if constexpr (family != Family::complex) {
        swaps |= (op == FI_MIN && operand < cell) || (op == FI_MAX && operand > cell) ||
                 (op == FI_CSWAP_LE && compare <= cell) || (op == FI_CSWAP_LT && compare < cell) ||
                 (op == FI_CSWAP_GE && compare >= cell) || (op == FI_CSWAP_GT && compare > cell);
    }
    return swaps ? operand : cell;
}

template <class Format, Family family>
void apply(fi_op op, std::uint8_t* cell, const std::uint8_t* operand, const std::uint8_t* compare)
{
    Format::put(cell, outcome<typename Format::Value, family>(
                          op, Format::get(cell), Format::get(operand), Format::get(compare)));
}

bool is_same_real(long double a, long double b)
{
    return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

template <class Format, Family family>
bool is_same(const std::uint8_t* one, const std::uint8_t* other)
{
    const auto a = Format::get(one);
    const auto b = Format::get(other);
    if constexpr (family == Family::complex)
        return is_same_real(a.real(), b.real()) && is_same_real(a.imag(), b.imag());
    else if constexpr (family == Family::real)
        return is_same_real(a, b);
    else
        return a == b;
}

template <class Format, Family family>
constexpr Datatype describe(fi_datatype code)
{
    using Stored = typename Format::Stored;
    return {code,
            family,
            sizeof(Stored),
            alignof(Stored),
            draw<Format, family>,
            apply<Format, family>,
            is_same<Format, family>};
}

template <class T>
constexpr auto integer = describe<Plain<T>, Family::integer>;
template <class T>
constexpr auto real = describe<Plain<T>, Family::real>;
template <class T>
constexpr auto complex = describe<Plain<std::complex<T>>, Family::complex>;

constexpr std::array all{
    integer<std::int8_t>(FI_INT8),
    integer<std::uint8_t>(FI_UINT8),
    integer<std::int16_t>(FI_INT16),
    integer<std::uint16_t>(FI_UINT16),
    integer<std::int32_t>(FI_INT32),
    integer<std::uint32_t>(FI_UINT32),
    integer<std::int64_t>(FI_INT64),
    integer<std::uint64_t>(FI_UINT64),
    integer<__int128_t>(FI_INT128),
    integer<__uint128_t>(FI_UINT128),
    real<float>(FI_FLOAT),
    real<double>(FI_DOUBLE),
    real<long double>(FI_LONG_DOUBLE),
    describe<Short<10, 15>, Family::real>(float16),
    describe<Short<7, 127>, Family::real>(bfloat16),
    complex<float>(FI_FLOAT_COMPLEX),
    complex<double>(FI_DOUBLE_COMPLEX),
    complex<long double>(FI_LONG_DOUBLE_COMPLEX),
};

} // namespace

bool Datatype::takes(fi_op op) const
{
    if (op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP)
        return family == Family::integer;
    if (op == FI_MIN || op == FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT))
        return family != Family::complex;
    return op <= diff;
}

std::span<const Datatype> datatypes()
{
    return all;
}

} // namespace weft::test
