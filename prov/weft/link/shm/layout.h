// What two processes share. Everything here can be overwritten by the peer at any time.
//
// Each direction has a ring of slots, one cache line each. A slot carries the next bytes of the
// stream: a few inline, then perhaps an extent that lies in the ring's own heap or in a chunk of
// the sender's pool. A slot is never anything but a slot, so the reader can poll its stamp, and
// nobody has to clear it.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/bytes.h"

namespace weft::shm {

// Prefetchers fetch lines in pairs, so what different sides write stays two lines apart.
inline constexpr std::size_t line_pair = 2 * cache_line;

inline constexpr std::size_t slot_count = 128;
// How far ahead a writer claims slots. Any further, the reader's prefetcher takes them back.
inline constexpr std::size_t slots_ahead = 3;
inline constexpr std::size_t heap_size = 32_KiB;
inline constexpr std::size_t heap_lines = heap_size / cache_line;
inline constexpr std::size_t chunk_size = 32_KiB;
inline constexpr std::size_t chunk_lines = chunk_size / cache_line;
inline constexpr std::size_t chunk_count = 32;
// To one reader, which can keep only this many from the others if it has stopped.
inline constexpr std::size_t most_chunks_held = 8;

// Slots and heap lines are counted from the start, modulo 2^16.
using SlotNumber = std::uint16_t;
using LineNumber = std::uint16_t;

constexpr LineNumber lines_for(std::size_t size)
{
    return static_cast<LineNumber>((size + cache_line - 1) / cache_line);
}

// Where a slot's bytes beyond the inline ones are. All zero if there are none.
struct Extent {
    static constexpr std::uint8_t in_heap = 0;

    std::uint16_t size = 0;
    LineNumber line = 0;          // at which they start
    std::uint8_t chunk = in_heap; // or its index plus one
};

// One word, so that it is written and read at once.
class Label {
public:
    explicit Label(std::uint64_t word) : word_(word) {}
    Label(SlotNumber stamp, std::size_t inline_size, Extent extent = {})
        : word_(stamp | inline_size << 16 | std::uint64_t{extent.chunk} << 24 |
                std::uint64_t{extent.size} << 32 | std::uint64_t{extent.line} << 48)
    {}

    std::uint64_t word() const { return word_; }
    // The slot's number plus one.
    SlotNumber stamp() const { return static_cast<SlotNumber>(word_); }
    std::size_t inline_size() const { return word_ >> 16 & 0xff; }
    // The inline size if there is no extent, and otherwise more than any slot holds.
    std::size_t size_if_inline() const { return word_ >> 16; }
    Extent extent() const
    {
        return {static_cast<std::uint16_t>(word_ >> 32), static_cast<LineNumber>(word_ >> 48),
                static_cast<std::uint8_t>(word_ >> 24)};
    }

private:
    std::uint64_t word_;
};

inline constexpr std::size_t inline_max = cache_line - sizeof(Label);

struct alignas(cache_line) Slot {
    std::atomic<std::uint64_t> label;
    std::array<std::byte, inline_max> bytes;
};

// For the payloads that a ring's writer lends, and that its reader copies out of its memory.
struct LoanBoard {
    std::atomic<std::uint64_t> key; // of the loans that are valid
    // Nonzero while the reader copies, and different each time.
    std::atomic<std::uint32_t> readers_call;
    // A random number, and where the writer's process has it.
    std::atomic<std::uint64_t> identity;
    std::atomic<std::uint64_t> identity_address;
    alignas(line_pair) std::atomic<std::uint32_t> writing_cost; // a CopyCost
    alignas(line_pair) std::atomic<std::uint8_t> reader_wants_loans;
    // For each class of sizes: its CopyWay plus one while the reader's cores are busy, or else 0.
    std::array<std::atomic<std::uint8_t>, 4> readers_ways;
};

struct Ring {
    alignas(line_pair) std::atomic<SlotNumber> consumed_slots;
    std::atomic<LineNumber> consumed_lines;
    // Nonzero while the reader does not poll: the bit to set in its doorbell after a write.
    alignas(line_pair) std::atomic<std::uint64_t> parked;
    // While set, the reader may be about to sleep, so its peer fences and looks at the next two.
    std::atomic<std::uint8_t> reader_may_block;
    // Whoever clears one of these must wake the side that set it.
    alignas(line_pair) std::atomic<std::uint8_t> reader_awaits_input;
    std::atomic<std::uint8_t> writer_awaits_room;
    LoanBoard loans;
    alignas(line_pair)
        std::array<Slot, slot_count + slots_ahead> slots; // The last are only ever claimed.
    alignas(line_pair) std::array<std::byte, heap_size> heap;
};

// An allocation on a device that a ring's writer has lent out of. The rest holds if the serial is
// the same before and after it is read.
struct ExportRow {
    std::atomic<std::uint64_t> serial; // random, or 0 while the row is empty or changes
    std::atomic<std::uint64_t> id;
    std::atomic<std::uint64_t> start;
    std::array<std::atomic<std::uint64_t>, 8> handle;
};

inline constexpr std::size_t export_rows = 64;
using ExportTable = std::array<ExportRow, export_rows>;

// One for each pair of endpoints.
struct Rings {
    Ring from_active;
    Ring to_active;
    // Last, so that their pages stay untouched without a device.
    ExportTable exports_of_active;
    ExportTable exports_of_passive;
};

// One for each ChannelSet, mapped by all its peers.
struct Home {
    std::atomic<std::uint64_t> doorbell;
    alignas(4_KiB) std::array<std::array<std::byte, chunk_size>, chunk_count> chunks;
};

} // namespace weft::shm
