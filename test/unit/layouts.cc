// Layouts and the copies through them, against a naive loop.
#include "base/error.h"
#include "mem/strided_memory.h"
#include "support/shape.h"

#include <rdma/fi_errno.h>

#include <algorithm>

namespace weft::test {

namespace {

std::shared_ptr<const Layout> layout_for(const Shape& shape)
{
    std::vector<Dimension> dimensions;
    dimensions.reserve(shape.dimensions.size());
    for (const auto& [count, stride] : shape.dimensions)
        dimensions.push_back({count, stride});
    return std::make_shared<const Layout>(shape.element_size, dimensions);
}

int error_of_layout(std::size_t element_size, const std::vector<Dimension>& dimensions)
{
    try {
        return Layout{element_size, dimensions}.size() > 0 ? 0 : -1;
    } catch (const Error& error) {
        return error.code();
    }
}

} // namespace

TEST(strided_copies_agree_with_a_naive_loop_however_they_are_cut)
{
    for (std::uint64_t seed = 0; seed < (soaking() ? 100'000 : 1500); ++seed) {
        const Note note{"seed", seed};
        Random random{soak_seed() + seed};
        const Shape shape =
            Shape::holding(random.below(40) * (1 + random.below(12)) << random.below(7), random);
        const std::shared_ptr<const Layout> layout = layout_for(shape);
        ShapedBytes memory{shape};
        CHECK_EQ(layout->size(), shape.size());
        CHECK(!layout->may_overlap());
        if (shape.size() > 0) {
            CHECK_EQ(layout->span(), memory.storage().size());
            CHECK_EQ(layout->before(), memory.start() - memory.storage().data());
        }

        StridedMemory strided{layout, memory.start()};
        const Bytes written = pattern(shape.size(), seed);
        Bytes read = blank(shape.size());
        for (std::size_t at = 0, size = 0; at < shape.size(); at += size) {
            size = 1 + (random.below(shape.size() - at) >> random.below(4));
            strided.write(at, std::as_bytes(std::span{written}.subspan(at, size)));
            strided.read(at, std::as_writable_bytes(std::span{read}.subspan(at, size)));
        }
        memory.check_holds(written);
        check_same(read, written);
    }
}

TEST(overlap_is_found_exactly_even_where_dimensions_interleave)
{
    for (std::uint64_t seed = 0; seed < (soaking() ? 1'000'000 : 20'000); ++seed) {
        const Note note{"seed", seed};
        Random random{soak_seed() + seed};
        Shape shape{1 + random.below(3), {}};
        for (std::size_t more = random.below(5); more > 0; --more)
            shape.dimensions.push_back(
                {1 + random.below(4), static_cast<std::ptrdiff_t>(random.below(81)) - 40});

        std::vector<std::ptrdiff_t> offsets = shape.offsets();
        std::ranges::sort(offsets);
        const auto touches = [&](std::ptrdiff_t a, std::ptrdiff_t b) {
            return std::cmp_less(b - a, shape.element_size);
        };
        CHECK_EQ(layout_for(shape)->may_overlap(),
                 std::ranges::adjacent_find(offsets, touches) != offsets.end());
    }
    CHECK(!layout_for({1, {{2, 3}, {3, 2}}})->may_overlap());
}

TEST(huge_layouts_are_judged_without_visiting_their_elements)
{
    constexpr std::size_t many = std::size_t{1} << 28;
    CHECK(!Layout{8, std::vector<Dimension>{{many, 8}, {many, 8 * many}}}.may_overlap());
    CHECK(Layout{8, std::vector<Dimension>{{many, 16}, {many, 16 * many - 16}}}.may_overlap());

    CHECK_EQ(error_of_layout(1, {{many, 1}, {many, 1}, {many, 1}}), FI_EOVERFLOW);
    CHECK_EQ(error_of_layout(1, {{3, PTRDIFF_MAX}}), FI_EOVERFLOW);
    CHECK_EQ(error_of_layout(1, {{2, PTRDIFF_MIN}}), FI_EOVERFLOW);
    CHECK_EQ(error_of_layout(SIZE_MAX, {}), FI_EOVERFLOW);
    CHECK_EQ(error_of_layout(1, {{1, PTRDIFF_MIN}}), 0);
    CHECK_EQ(error_of_layout(1, std::vector<Dimension>(17, {1, 1})), FI_EINVAL);
}

} // namespace weft::test
