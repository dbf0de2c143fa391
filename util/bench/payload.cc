#include "payload.h"

#include "cli/failure.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace weft::bench {
namespace {

using Word = std::uint64_t;

// Odd, so that no two words of a payload are equal.
constexpr Word step = 0x9e3779b97f4a7c15;

// Returns the word that would come next.
Word write_words(std::span<std::byte> bytes, Word word, Word inverted_bits)
{
    for (; bytes.size() >= sizeof word; bytes = bytes.subspan(sizeof word), word += step) {
        const Word stored = word ^ inverted_bits;
        std::memcpy(bytes.data(), &stored, sizeof stored);
    }
    const Word last = word ^ inverted_bits;
    std::ranges::copy(std::as_bytes(std::span(&last, 1)).first(bytes.size()), bytes.begin());
    return word;
}

[[noreturn]] void throw_wrong_byte(std::span<const std::byte> bytes, const std::byte& found,
                                   std::byte wanted, std::string_view what)
{
    throw Failure(Status::corrupt, "byte " + std::to_string(&found - bytes.data()) + " of the " +
                                       std::to_string(bytes.size()) + "-byte " + std::string(what) +
                                       " is " + std::to_string(std::to_integer<int>(found)) +
                                       ", not " + std::to_string(std::to_integer<int>(wanted)));
}

} // namespace

std::uint64_t derive_seed(std::uint64_t seed, std::uint64_t index)
{
    const Word product = (seed + (index + 1) * step) * 0xd6e8feb86659fd93;
    return product ^ (product >> 32);
}

void write_payload(std::span<std::byte> bytes, std::uint64_t seed)
{
    write_words(bytes, seed, 0);
}

void poison_payload(std::span<std::byte> bytes, std::uint64_t seed)
{
    write_words(bytes, seed, ~Word{0});
}

void verify_payload(std::span<const std::byte> bytes, std::uint64_t seed, std::string_view what)
{
    std::array<std::byte, 4096> expected;
    Word word = seed;
    for (std::size_t offset = 0; offset < bytes.size(); offset += expected.size()) {
        const auto block = bytes.subspan(offset, std::min(expected.size(), bytes.size() - offset));
        word = write_words(std::span(expected).first(block.size()), word, 0);
        if (std::memcmp(block.data(), expected.data(), block.size()) == 0)
            continue;
        const auto [found, wanted] = std::mismatch(block.begin(), block.end(), expected.begin());
        throw_wrong_byte(bytes, *found, *wanted, what);
    }
}

void write_plain_payload(std::span<std::byte> bytes, std::uint64_t seed)
{
    if (!bytes.empty())
        std::memset(bytes.data(), static_cast<std::uint8_t>(seed), bytes.size());
}

void verify_plain_payload(std::span<const std::byte> bytes, std::uint64_t seed,
                          std::string_view what)
{
    const auto wanted = static_cast<std::byte>(seed);
    if (bytes.empty() ||
        (bytes[0] == wanted && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0))
        return;
    const auto is_wrong = [wanted](std::byte byte) { return byte != wanted; };
    throw_wrong_byte(bytes, *std::ranges::find_if(bytes, is_wrong), wanted, what);
}

} // namespace weft::bench
