// Copying around the caches, and the storage that unexpected messages leave behind.
#include <numeric>

#include "engine/msg/spare_storage.h"
#include "support/check.h"

namespace weft {
namespace {

TEST(a_copy_around_the_caches_is_exact_at_any_alignment)
{
    std::array<unsigned char, 4 * cache_line> source{};
    std::iota(source.begin(), source.end(), 1);
    const Bytes from = std::as_bytes(std::span{source}).subspan(3);
    for (std::size_t start = 0; start <= cache_line; ++start) {
        for (std::size_t size = 0; size < 3 * cache_line; ++size) {
            alignas(cache_line) std::array<std::byte, 5 * cache_line> copy{};
            auto expected = copy;
            std::copy_n(from.begin(), size, &expected[start]);
            copy_around_caches(&copy[start], from.data(), size);
            CHECK(copy == expected);
        }
    }
}

TEST(spare_storage_is_given_out_once_and_for_its_own_size)
{
    SpareStorage spares;
    SpareStorage::Storage storage = spares.take(8_KiB);
    const std::byte* kept = storage.get();
    spares.keep(std::move(storage), 8_KiB);
    CHECK(spares.take(8_KiB + 1).get() != kept);
    storage = spares.take(8_KiB);
    CHECK(storage.get() == kept);
    CHECK(spares.take(8_KiB).get() != kept);
}

TEST(spare_storage_stays_within_its_bound_and_keeps_the_latest)
{
    SpareStorage spares;
    for (const std::size_t first : {4_KiB, 300_KiB}) {
        const std::byte* latest = nullptr;
        for (std::size_t size = first; size <= first + 100; ++size) {
            SpareStorage::Storage storage = spares.take(size);
            latest = storage.get();
            spares.keep(std::move(storage), size);
            CHECK_LE(spares.bytes(), 2_MiB);
        }
        const std::size_t before = spares.bytes();
        CHECK(spares.take(first + 100).get() == latest);
        CHECK_EQ(spares.bytes(), before - (first + 100));
    }
}

} // namespace
} // namespace weft
