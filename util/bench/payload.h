// Test data in which every byte depends on its offset and on a seed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace weft::bench {

// A seed for the index-th of several things that must differ from each other.
std::uint64_t derive_seed(std::uint64_t seed, std::uint64_t index);

void write_payload(std::span<std::byte> bytes, std::uint64_t seed);

// Makes every byte differ from the payload, so that one that is never delivered is noticed.
void poison_payload(std::span<std::byte> bytes, std::uint64_t seed);

// Throws a Failure that names the first wrong byte of `what`.
void verify_payload(std::span<const std::byte> bytes, std::uint64_t seed, std::string_view what);

// One byte over and over, which is written and read at the speed of memory.
void write_plain_payload(std::span<std::byte> bytes, std::uint64_t seed);
void verify_plain_payload(std::span<const std::byte> bytes, std::uint64_t seed,
                          std::string_view what);

} // namespace weft::bench
