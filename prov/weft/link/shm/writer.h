// The sending end of a ring, and the pool that all of an endpoint's writers share for bulk data.
#pragma once

#include <bit>
#include <vector>

#include "base/cursor.h"
#include "link/shm/layout.h"

namespace weft::shm {

class Writer;

class ChunkPool {
public:
    explicit ChunkPool(Home& home);

    // Returns a Label::chunk, which is `in_heap` if every chunk is still being read.
    std::uint8_t lend(Writer& borrower);
    void take_back(std::uint8_t chunk);
    void write_off(std::uint8_t chunk) { borrowers_[chunk - 1] = nullptr; }
    MutableBytes bytes(std::uint8_t chunk) const { return home_.chunks[chunk - 1]; }

private:
    Home& home_;
    std::vector<std::uint8_t> free_;
    std::array<Writer*, chunk_count> borrowers_{};
};

class Writer {
public:
    Writer(Ring& ring, Home& readers_home, ChunkPool& pool)
        : ring_(ring), readers_home_(readers_home), pool_(pool)
    {}
    ~Writer();
    Writer(const Writer&) = delete;
    Writer& operator=(const Writer&) = delete;

    // Lets `fill` write exactly `size` bytes, if there is room for them in one piece.
    [[gnu::always_inline]] bool try_write(std::size_t size, auto fill)
    {
        if (!has_slot())
            return false;
        Slot& slot = next_slot();
        Label label;
        std::byte* to = slot.bytes.data();
        if (size <= slot.bytes.size()) [[likely]] {
            label.inline_size = static_cast<std::uint8_t>(size);
        } else {
            if (size > heap_piece || !(to = reserve_heap(size, label)))
                return false;
        }
        fill(to);
        publish(slot, label);
        return true;
    }

    // Returns how much there was room for.
    std::size_t write(BufferView bytes);

    // Learns what the reader has finished with.
    void reclaim();
    // For leaving a reader that may still be reading: its chunks must never carry other bytes.
    void forfeit_loans();

private:
    // The largest extent in the heap. Anything longer goes through the pool while that has room.
    static constexpr std::size_t heap_piece = heap_size / 4 + cache_line;
    // A reader that has stopped can keep only this many chunks from the others.
    static constexpr std::size_t most_loans = 8;

    struct Loan {
        SlotNumber slot;
        std::uint8_t chunk;
    };

    Slot& next_slot() { return ring_.slots[written_ % slot_count]; }

    [[gnu::always_inline]] bool has_slot()
    {
        if (written_ == slot_limit_) [[unlikely]]
            reclaim();
        return written_ != slot_limit_;
    }

    [[gnu::always_inline]] void publish(Slot& slot, Label label)
    {
        label.stamp = ++written_;
        slot.label.store(std::bit_cast<std::uint64_t>(label), std::memory_order_release);
        // No fence: Link::review() covers the moment in which this can miss that it is parked.
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (const std::uint64_t bell = ring_.parked.load(std::memory_order_relaxed)) [[unlikely]]
            readers_home_.doorbell.fetch_or(bell, std::memory_order_release);
    }

    // Each sets the label's extent, or returns null.
    std::byte* reserve_heap(std::size_t size, Label& label);
    std::byte* reserve_extent(std::size_t wanted, Label& label);

    Ring& ring_;
    SlotNumber written_ = 0;
    SlotNumber slot_limit_ = slot_count;
    LineNumber lines_written_ = 0;
    LineNumber lines_consumed_ = 0;
    Home& readers_home_;
    ChunkPool& pool_;
    std::size_t loans_made_ = 0;
    std::size_t loans_ended_ = 0;
    std::array<Loan, most_loans> loans_{};
};

} // namespace weft::shm
