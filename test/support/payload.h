// Seeded payloads, in which a misplaced, repeated or foreign byte shows.
#pragma once

#include "check.h"

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace weft::test {

inline constexpr std::size_t KiB = 1024;
inline constexpr std::size_t MiB = 1024 * KiB;
inline constexpr std::size_t GiB = 1024 * MiB;

using Bytes = std::vector<std::uint8_t>;
using ByteView = std::span<const std::uint8_t>;

// SplitMix64: the same numbers with every standard library.
class Random {
public:
    explicit Random(std::uint64_t seed) : state_{seed} {}

    std::uint64_t next();
    std::uint64_t below(std::uint64_t bound) { return next() % bound; }

private:
    std::uint64_t state_;
};

// A shorter pattern is a prefix of a longer one with the same seed.
Bytes pattern(std::size_t size, std::uint64_t seed);
void check_pattern(ByteView bytes, std::uint64_t seed, Where where = {});

// What a receive buffer holds until something is written to it.
Bytes blank(std::size_t size);
void check_blank(ByteView bytes, Where where = {});

void check_same(ByteView actual, ByteView expected, Where where = {});

} // namespace weft::test
