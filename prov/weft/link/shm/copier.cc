#include "link/shm/copier.h"

#include <algorithm>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace weft::shm {

#ifdef __x86_64__
namespace {

// Uneven, so that trials fall on every part of the pool in turn.
constexpr std::ptrdiff_t bytes_between_trials = 1503_KiB;
constexpr std::size_t trial_size = 8_KiB;
constexpr int most_votes = 3;

// A core has only so many stores under way, so with one for each line it fetches twice as many
// lines at once. That saves a sixth of the time at these sizes, and costs time at the others.
void copy_through_caches(std::byte* to, const std::byte* from, std::size_t size)
{
    if (size <= 4_KiB || size > 16_KiB)
        return copy_bytes(to, from, size);
    for (std::size_t done = 0; done < size; done += 4_KiB) {
        const std::size_t part = std::min<std::size_t>(4_KiB, size - done);
        for (std::size_t at = done; at < done + part; at += cache_line)
            *static_cast<volatile std::byte*>(to + at) = std::byte{};
        copy_bytes(to + done, from + done, part);
    }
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
    copy_through_caches(to, from, size);
    const std::uint64_t middle = cycles();
    copy_around_caches(to + size, from + size, size);
    // Bypassing sends the reader to main memory, so it has to win clearly. In a short trial, the
    // latency of the fence hides most of a lead.
    const unsigned eighths = size < 4_KiB ? 7 : 5;
    return 8 * (cycles() - middle) < eighths * (middle - start);
}

} // namespace

void Copier::copy_either_way(std::byte* to, const std::byte* from, std::size_t size)
{
    if (never_bypasses_) {
        bytes_until_trial_ = PTRDIFF_MAX; // Bypassing would gain nothing.
        return copy_long(to, from, size);
    }
    std::size_t done = 0;
    if ((bytes_until_trial_ -= static_cast<std::ptrdiff_t>(size)) < 0) {
        const std::size_t each = std::min(trial_size, size / 2);
        const int vote = is_bypass_faster(to, from, each) ? 1 : -1;
        votes_for_bypass_ = std::clamp(votes_for_bypass_ + vote, 1 - most_votes, most_votes);
        // Doubt is settled soon.
        const bool is_sure = votes_for_bypass_ == most_votes || votes_for_bypass_ == 1 - most_votes;
        bytes_until_trial_ = is_sure ? bytes_between_trials : bytes_between_trials / 16;
        done = 2 * each;
    }
    if (votes_for_bypass_ > 0)
        copy_around_caches(to + done, from + done, size - done);
    else
        copy_through_caches(to + done, from + done, size - done);
}

#else

void Copier::copy_either_way(std::byte* to, const std::byte* from, std::size_t size)
{
    bytes_until_trial_ = PTRDIFF_MAX; // There is no other way to try.
    copy_bytes(to, from, size);
}

#endif

// Scattered bytes can go around the caches only by way of a tile, which costs a third more.
void Copier::gather(MutableBytes to, Cursor& from)
{
    if (votes_for_bypass_ <= 0 && bytes_until_trial_ >= std::ssize(to)) {
        bytes_until_trial_ -= std::ssize(to);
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
