// The two 16-bit floating-point formats. Arithmetic happens in float, which is wide enough that
// rounding its sum, difference or product once more gives the correctly rounded result.
#pragma once

#include <bit>
#include <cstdint>

namespace weft {

// Drops the lowest `count` bits, rounding to nearest and ties to even.
constexpr std::uint32_t round_off(std::uint32_t bits, unsigned count)
{
    return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

// IEEE 754 binary16.
class Float16 {
public:
    Float16() = default;

    explicit constexpr Float16(float value)
        : bits_(std::bit_cast<std::uint32_t>(value) >> 16 & sign)
    {
        const std::uint32_t magnitude = std::bit_cast<std::uint32_t>(value) & 0x7fff'ffff;
        const std::uint32_t exponent = magnitude >> 23;
        if (magnitude > 0x7f80'0000)
            bits_ |= infinity | quiet | (magnitude >> extra_bits & 0x3ff);
        else if (exponent >= extra_bias + 31)
            bits_ |= infinity;
        else if (exponent > extra_bias) // A carry out of the fraction raises the exponent.
            bits_ |= round_off(magnitude - (extra_bias << 23), extra_bits);
        else if (exponent + 10 >= extra_bias)
            bits_ |= round_off(1U << 23 | (magnitude & 0x7f'ffff),
                               extra_bits + 1 + extra_bias - exponent);
    }

    constexpr operator float() const
    {
        const std::uint32_t magnitude = bits_ & ~sign;
        if (magnitude < 0x400)
            return static_cast<float>(magnitude) * (bits_ & sign ? -0x1p-24F : 0x1p-24F);
        const std::uint32_t bias = magnitude >= infinity ? 2 * extra_bias : extra_bias;
        return std::bit_cast<float>((bits_ & sign) << 16 |
                                    ((magnitude << extra_bits) + (bias << 23)));
    }

private:
    static constexpr std::uint32_t sign = 0x8000;
    static constexpr std::uint32_t infinity = 0x7c00;
    static constexpr std::uint32_t quiet = 0x200;
    // What float has more of.
    static constexpr std::uint32_t extra_bits = 23 - 10;
    static constexpr std::uint32_t extra_bias = 127 - 15;

    std::uint16_t bits_;
};

// The upper half of a float.
class BFloat16 {
public:
    BFloat16() = default;

    explicit constexpr BFloat16(float value) : bits_(shorten(std::bit_cast<std::uint32_t>(value)))
    {}

    constexpr operator float() const { return std::bit_cast<float>(std::uint32_t{bits_} << 16); }

private:
    static constexpr std::uint16_t shorten(std::uint32_t bits)
    {
        const bool is_nan = (bits & 0x7fff'ffff) > 0x7f80'0000;
        return is_nan ? bits >> 16 | 0x40 : round_off(bits, 16);
    }

    std::uint16_t bits_;
};

} // namespace weft
