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
inline constexpr std::size_t heap_size = 32_KiB;
inline constexpr std::size_t heap_lines = heap_size / cache_line;
inline constexpr std::size_t chunk_size = 32_KiB;
inline constexpr std::size_t chunk_count = 32;

// Slots and heap lines are counted from the start, modulo 2^16.
using SlotNumber = std::uint16_t;
using LineNumber = std::uint16_t;

constexpr LineNumber lines_for(std::size_t size)
{
    return static_cast<LineNumber>((size + cache_line - 1) / cache_line);
}

struct alignas(8) Label {
    static constexpr std::uint8_t in_heap = 0;

    SlotNumber stamp = 0; // the slot's number plus one
    std::uint8_t inline_size = 0;
    std::uint8_t chunk = in_heap; // or its index plus one
    std::uint16_t extent_size = 0;
    LineNumber extent_line = 0; // in the heap
};

struct alignas(cache_line) Slot {
    std::atomic<std::uint64_t> label;
    std::array<std::byte, cache_line - sizeof(Label)> bytes;
};

struct Consumed {
    SlotNumber slots = 0;
    LineNumber lines = 0;
};

struct Ring {
    alignas(line_pair) std::atomic<std::uint32_t> consumed;
    // Nonzero while the reader does not poll: the bit to set in its doorbell after a write.
    alignas(line_pair) std::atomic<std::uint64_t> parked;
    alignas(line_pair) std::array<Slot, slot_count> slots;
    std::array<std::byte, heap_size> heap;
};

// One for each pair of endpoints.
struct Rings {
    Ring from_dialler;
    Ring to_dialler;
};

// One for each endpoint, mapped by all its local peers.
struct Home {
    std::atomic<std::uint64_t> doorbell;
    alignas(4_KiB) std::array<std::array<std::byte, chunk_size>, chunk_count> chunks;
};

} // namespace weft::shm
