#include "collective_case.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>

namespace weft::test {

namespace {

// weft promises an application's reducer aligned elements.
template <class T, T (*combine)(T, T)>
void reduce_with(void* values, const void* operands, std::size_t count, void*)
{
    CHECK_EQ(
        (reinterpret_cast<std::uintptr_t>(values) | reinterpret_cast<std::uintptr_t>(operands)) %
            alignof(T),
        0);
    for (std::size_t i = 0; i < count; ++i)
        static_cast<T*>(values)[i] =
            combine(static_cast<T*>(values)[i], static_cast<const T*>(operands)[i]);
}

template <class T>
T add(T a, T b)
{
    return a + b;
}
template <class T>
T least(T a, T b)
{
    return std::min(a, b);
}
std::uint8_t differ(std::uint8_t a, std::uint8_t b)
{
    return a ^ b;
}

// A size that is no power of two, and one that is more than a link's piece.
using Triple = std::array<std::uint32_t, 3>;
using Huge = std::array<std::uint64_t, 1125>;

constexpr std::array all_elements{
    Elements{FI_UINT64, FI_SUM, 8, reduce_with<std::uint64_t, add>},
    Elements{FI_INT32, FI_MIN, 4, reduce_with<std::int32_t, least>},
    Elements{FI_UINT8, FI_BXOR, 1, reduce_with<std::uint8_t, differ>},
    Elements{FI_UINT16, FI_SUM, 2, reduce_with<std::uint16_t, add>},
    Elements{FI_VOID, FI_NOOP, sizeof(Triple), reduce_with<Triple, least>},
    Elements{FI_VOID, FI_NOOP, sizeof(Huge), reduce_with<Huge, least>},
};

ByteView block_of(ByteView whole, const std::vector<std::size_t>& counts, std::size_t index,
                  std::size_t element_size)
{
    const std::size_t before = std::reduce(counts.data(), counts.data() + index);
    return whole.subspan(before * element_size, counts[index] * element_size);
}

void append(Bytes& to, ByteView more)
{
    to.insert(to.end(), more.begin(), more.end());
}

} // namespace

CollectiveCase CollectiveCase::plain(fi_collective_op kind, std::size_t members, std::size_t count)
{
    return {kind, members, 0, all_elements.front(), count, false, count};
}

CollectiveCase CollectiveCase::draw(Random& random, std::size_t members, std::size_t most_bytes,
                                    std::optional<fi_collective_op> kind)
{
    CollectiveCase drawn = plain(
        kind.value_or(static_cast<fi_collective_op>(random.below(FI_GATHER + 1))), members, 0);
    drawn.root = random.below(members);
    drawn.elements = all_elements[random.below(drawn.reduces() ? all_elements.size() : 4)];
    if (drawn.has_blocks() &&
        members * drawn.elements.size > std::max<std::size_t>(most_bytes, 1 << 20))
        drawn.elements = all_elements.front();
    drawn.is_uneven = drawn.has_blocks() && random.below(2) == 0;
    drawn.seed = random.next();

    // Half are small, with every order of magnitude equally likely.
    const std::size_t bytes =
        random.below(2) == 0 ? most_bytes : most_bytes >> random.below(std::bit_width(most_bytes));
    drawn.count =
        random.below(bytes / drawn.elements.size / (drawn.has_blocks() ? members : 1) + 2);
    return drawn;
}

std::size_t CollectiveCase::count_between(std::size_t from, std::size_t to) const
{
    if (!is_uneven)
        return count;
    Random random{seed + from * members + to};
    return random.below(4) == 0 ? 0 : random.below(2 * count + 1);
}

std::vector<std::size_t> CollectiveCase::counts(std::size_t member) const
{
    std::vector<std::size_t> counts(members);
    for (std::size_t other = 0; other < members; ++other)
        counts[other] = count_between(kind == FI_ALLTOALL ? member : 0, other);
    return counts;
}

std::vector<std::size_t> CollectiveCase::result_counts(std::size_t member) const
{
    std::vector<std::size_t> counts(members);
    for (std::size_t other = 0; other < members; ++other)
        counts[other] = count_between(other, member);
    return counts;
}

std::size_t CollectiveCase::start_of_block(std::size_t member) const
{
    const std::vector<std::size_t> all = counts(0);
    return std::reduce(all.data(), all.data() + member) * elements.size;
}

std::size_t CollectiveCase::source_size(std::size_t member) const
{
    if (kind == FI_BARRIER || ((kind == FI_BROADCAST || kind == FI_SCATTER) && member != root))
        return 0;
    if (!has_blocks())
        return count * elements.size;
    const std::vector<std::size_t> all = counts(member);
    return (kind == FI_ALLGATHER || kind == FI_GATHER ? all[member]
                                                      : std::reduce(all.begin(), all.end())) *
           elements.size;
}

Bytes CollectiveCase::source(std::size_t member) const
{
    return pattern(source_size(member), seed + member);
}

std::vector<Bytes> CollectiveCase::results() const
{
    std::vector<Bytes> results(members);
    Bytes whole;
    for (std::size_t member = 0; member < members; ++member) {
        const Bytes own = source(member);
        if (kind == FI_ALLTOALL) {
            std::size_t at = 0;
            for (std::size_t to = 0; to < members;
                 at += count_between(member, to++) * elements.size)
                append(results[to],
                       ByteView{own}.subspan(at, count_between(member, to) * elements.size));
        } else if (reduces() && member > 0) {
            elements.reduce(whole.data(), own.data(), own.size() / elements.size, nullptr);
        } else {
            append(whole, own);
        }
    }

    for (std::size_t member = 0; member < members && kind != FI_ALLTOALL; ++member) {
        if (kind == FI_SCATTER || kind == FI_REDUCE_SCATTER)
            append(results[member], block_of(whole, counts(0), member, elements.size));
        else if (member == root || (kind != FI_REDUCE && kind != FI_GATHER))
            results[member] = whole;
    }
    return results;
}

} // namespace weft::test
