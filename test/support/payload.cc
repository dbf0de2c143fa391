#include "payload.h"

#include <cstring>

namespace weft::test {

std::uint64_t Random::next()
{
    std::uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return mixed ^ (mixed >> 31);
}

Bytes pattern(std::size_t size, std::uint64_t seed)
{
    Random random{seed};
    Bytes bytes(size);
    std::size_t at = 0;
    for (; at + sizeof(std::uint64_t) <= size; at += sizeof(std::uint64_t)) {
        const std::uint64_t word = random.next();
        std::memcpy(&bytes[at], &word, sizeof word);
    }
    for (std::uint64_t word = random.next(); at < size; ++at, word >>= 8)
        bytes[at] = static_cast<std::uint8_t>(word);
    return bytes;
}

void check_pattern(ByteView bytes, std::uint64_t seed, Where where)
{
    const Note note{"the pattern of seed", seed};
    check_same(bytes, pattern(bytes.size(), seed), where);
}

Bytes blank(std::size_t size)
{
    Bytes bytes(size, 0xa5);
    return bytes;
}

void check_blank(ByteView bytes, Where where)
{
    const Note note{"bytes that should be untouched", bytes.size()};
    check_same(bytes, blank(bytes.size()), where);
}

void check_same(ByteView actual, ByteView expected, Where where)
{
    using std::to_string;
    if (actual.size() != expected.size())
        fail(to_string(actual.size()) + " bytes instead of " + to_string(expected.size()), where);
    if (actual.empty() || std::memcmp(actual.data(), expected.data(), actual.size()) == 0)
        return;
    std::size_t at = 0;
    while (at + 1 < actual.size() && actual[at] == expected[at])
        ++at;
    fail("byte " + to_string(at) + " of " + to_string(actual.size()) + " is " +
             to_string(actual[at]) + " instead of " + to_string(expected[at]),
         where);
}

} // namespace weft::test
