// Every value of the two 16-bit formats, and every point at which rounding changes its mind.
#include "mem/short_floats.h"

#include <cmath>

#include "support/check.h"

namespace weft::test {
namespace {

template <class Short>
void check_rounding(std::uint16_t infinity, float smallest, float largest)
{
    const auto value_of = [](unsigned bits) -> float {
        return std::bit_cast<Short>(static_cast<std::uint16_t>(bits));
    };
    const auto bits_of = [](float value) { return std::bit_cast<std::uint16_t>(Short{value}); };
    CHECK_EQ(value_of(1), smallest);
    CHECK_EQ(value_of(infinity - 1), largest);
    CHECK_EQ(value_of(infinity), INFINITY);
    CHECK_EQ(bits_of(-INFINITY), infinity | 0x8000);

    for (unsigned bits = 0; bits < infinity; ++bits) {
        const float value = value_of(bits);
        const float step =
            bits + 1 < infinity ? value_of(bits + 1) - value : value - value_of(bits - 1);
        const float middle = value + step / 2;
        CHECK_GT(step, 0.0F);
        CHECK_EQ(value_of(bits | 0x8000), -value);
        CHECK_EQ(bits_of(value), bits);
        CHECK_EQ(bits_of(-value), bits | 0x8000);
        CHECK_EQ(bits_of(std::nextafter(middle, 0.0F)), bits);
        CHECK_EQ(bits_of(middle), bits + bits % 2);
        CHECK_EQ(bits_of(std::nextafter(middle, INFINITY)), bits + 1);
    }
    for (unsigned bits = infinity + 1; bits < 0x8000; ++bits)
        CHECK(std::isnan(value_of(bits)));
    // The first has its payload only in bits that are dropped.
    for (const std::uint32_t nan : {0x7f80'0001U, 0x7fff'ffffU, 0xffff'ffffU})
        CHECK(std::isnan(value_of(bits_of(std::bit_cast<float>(nan)))));
}

TEST(float16_rounds_to_nearest_and_ties_to_even)
{
    check_rounding<Float16>(0x7c00, 0x1p-24F, 65504);
}

TEST(bfloat16_rounds_to_nearest_and_ties_to_even)
{
    check_rounding<BFloat16>(0x7f80, 0x1p-133F, 0x1.fep127F);
}

} // namespace
} // namespace weft::test
