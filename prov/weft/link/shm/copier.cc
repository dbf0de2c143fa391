#include "link/shm/copier.h"

#include <algorithm>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace weft::shm {

#ifdef __x86_64__
namespace {

// Odd, so that trials fall on every chunk of the pool in turn.
constexpr std::uint8_t copies_between_trials = 47;
constexpr std::size_t trial_size = 4_KiB;

void copy_around_caches(std::byte* to, const std::byte* from, std::size_t size)
{
    // Only whole lines: a partial one would have to be read first.
    const std::size_t head = -reinterpret_cast<std::uintptr_t>(to) % cache_line;
    const std::size_t end = size - (size - head) % cache_line;
#pragma GCC unroll 4
    for (std::size_t at = head; at < end; at += sizeof(__m128i)) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
    }
    copy_bytes(to, from, head);
    copy_bytes(to + end, from + end, size - end);
    _mm_sfence();
}

// Once every store so far has left the core.
std::uint64_t cycles()
{
    _mm_mfence();
    _mm_lfence();
    return __builtin_ia32_rdtsc();
}

// Copies `size` bytes each way, one after the other.
bool is_bypass_faster(std::byte* to, const std::byte* from, std::size_t size)
{
    const std::uint64_t start = cycles();
    copy_bytes(to, from, size);
    const std::uint64_t middle = cycles();
    copy_around_caches(to + size, from + size, size);
    // Bypassing costs the reader about as much again, to fetch the bytes from main memory.
    return 2 * (cycles() - middle) < middle - start;
}

} // namespace

void Copier::copy_either_way(std::byte* to, const std::byte* from, std::size_t size)
{
    std::size_t done = 0;
    if (copies_until_trial_-- == 0) {
        copies_until_trial_ = copies_between_trials - 1;
        const std::size_t each = std::min(trial_size, size / 2);
        const int vote = is_bypass_faster(to, from, each) ? 1 : -1;
        votes_for_bypass_ = static_cast<std::int8_t>(std::clamp(votes_for_bypass_ + vote, -1, 2));
        done = 2 * each;
    }
    if (votes_for_bypass_ > 0 && size - done >= cache_line)
        copy_around_caches(to + done, from + done, size - done);
    else
        copy_bytes(to + done, from + done, size - done);
}

#else

void Copier::copy_either_way(std::byte* to, const std::byte* from, std::size_t size)
{
    copies_until_trial_ = UINT8_MAX; // There is no other way to try.
    copy_bytes(to, from, size);
}

#endif

// Scattered bytes can go around the caches only by way of a tile, which costs a third more.
void Copier::gather(MutableBytes to, Cursor& from)
{
    if (votes_for_bypass_ <= 0 && copies_until_trial_ > 0) {
        --copies_until_trial_;
        return from.read(to);
    }
    alignas(cache_line) std::array<std::byte, 4_KiB> tile;
    for (std::size_t done = 0; done < to.size(); done += tile.size()) {
        const MutableBytes part{tile.data(), std::min(tile.size(), to.size() - done)};
        from.read(part);
        copy(&to[done], part.data(), part.size());
    }
}

} // namespace weft::shm
