// The sending end of a ring, and the pool that all writers of a ChannelSet share for bulk data.
#pragma once

#include <vector>

#include "base/non_movable.h"
#include "link/shm/copier.h"
#include "link/shm/copy_cost.h"
#include "link/shm/layout.h"
#include "mem/cursor.h"
#include "wire/frame.h"

namespace weft::shm {

// The largest extent in the heap. A longer payload goes through the pool while that has room.
inline constexpr std::size_t heap_piece = heap_size / 4 + cache_line;

class Writer;

class ChunkPool {
public:
    explicit ChunkPool(Home& home);

    // Returns an Extent::chunk, which is `in_heap` if every chunk is still being read.
    std::uint8_t lend(Writer& borrower);
    void take_back(std::uint8_t chunk);
    bool has_chunk_to_spare();
    MutableBytes bytes(std::uint8_t chunk) const { return home_.chunks[chunk - 1]; }

private:
    Home& home_;
    // Oldest first: a line that has left its last reader's cache is three times as quick to write.
    std::vector<std::uint8_t> free_;
    std::array<Writer*, chunk_count> borrowers_{}; // null for a free chunk
    std::size_t refusals_ = 0;
};

class Writer : NonMovable {
public:
    Writer(Ring& ring, Home& readers_home, ChunkPool& pool)
        : ring_(ring), readers_home_(readers_home), pool_(pool)
    {}
    ~Writer();

    // Two ways to write a frame in place. This one is for what fits a slot, and makes no call.
    struct InSlot {
        static constexpr std::size_t largest = inline_max;

        std::byte* reserve(std::size_t)
        {
            number = writer.written_;
            if (number == writer.slot_limit_)
                return nullptr;
            slot = &writer.next_slot();
            return slot->bytes.data();
        }
        static void copy(std::byte* to, const void* from, std::size_t size)
        {
            copy_small(to, from, size);
        }
        void commit(std::size_t size) const
        {
            writer.written_ =
                number; // Spares a load: for all the compiler knows, a copy changed it.
            writer.publish(*slot, size);
        }

        std::byte* reserve_payload(std::size_t size)
        {
            return reserve(size) ? &slot->bytes[sizeof(MessageFrame)] : nullptr;
        }
        void commit_message(const MessageFrame& header, std::size_t size) const
        {
            new (slot->bytes.data()) MessageFrame{header};
            commit(sizeof header + size);
        }

        Writer& writer;
        Slot* slot = nullptr;
        SlotNumber number = 0;
    };

    struct InSlotOrHeap {
        static constexpr std::size_t largest = heap_piece;

        std::byte* reserve(std::size_t size)
        {
            if (!writer.has_slot())
                return nullptr;
            return size <= inline_max ? writer.next_slot().bytes.data()
                                      : writer.reserve_heap(size, extent);
        }
        void copy(std::byte* to, const void* from, std::size_t size) const
        {
            writer.copier_for(extent).copy(to, from, size);
        }
        void commit(std::size_t size) const
        {
            writer.publish(writer.next_slot(), size - extent.size, extent);
            if (extent.size > 0 && extent.chunk == Extent::in_heap)
                writer.claim_heap_ahead(lines_for(extent.size));
        }

        // The header stays in the slot, which leaves the payload aligned, and in the fewest lines.
        std::byte* reserve_payload(std::size_t size)
        {
            if (!writer.has_slot())
                return nullptr;
            return sizeof(MessageFrame) + size <= inline_max
                       ? &writer.next_slot().bytes[sizeof(MessageFrame)]
                       : writer.reserve_short(size, extent);
        }
        void commit_message(const MessageFrame& header, std::size_t size) const
        {
            new (writer.next_slot().bytes.data()) MessageFrame{header};
            commit(sizeof header + size);
        }

        Writer& writer;
        Extent extent{};
    };

    // Starts to take the line away from the reader that polls it, while what goes there is worked
    // out.
    void claim_next_slot() { claim(&next_slot()); }

    // Both return how much there was room for. A generic datatype is packed straight into shared
    // memory.
    std::size_t write(BufferView bytes);
    std::size_t pack(Cursor generic);

    // Whether the last write was short, and the reader has taken nothing since.
    bool is_still_full()
    {
        if (is_full_)
            reclaim();
        return is_full_;
    }

    // After a short write: asks to be woken for room. Returns false if some has come meanwhile.
    bool await_room();
    bool reader_may_block() const
    {
        return ring_.reader_may_block.load(std::memory_order_relaxed) != 0;
    }

    // Learns what the reader has finished with.
    void reclaim();
    // Whether the reader has yet to finish with some chunk. Destroying the writer frees those.
    bool holds_chunks()
    {
        reclaim();
        return chunks_returned_ != chunks_taken_;
    }

private:
    struct ChunkUse {
        SlotNumber slot; // the last that points into the chunk
        LineNumber lines_used;
        std::uint8_t chunk;
    };

    // Starts to fetch a line for writing.
    [[gnu::always_inline]] static void claim(const void* line)
    {
#ifdef __x86_64__
        // The built-in would make this a prefetch for reading. Processors that lack it skip it.
        asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(line)));
#else
        __builtin_prefetch(line, 1);
#endif
    }

    Slot& next_slot()
    {
        return ring_.slots[written_ % slot_count];
    }

    bool has_slot()
    {
        if (written_ == slot_limit_) [[unlikely]]
            reclaim();
        return written_ != slot_limit_;
    }

    [[gnu::always_inline]] void publish(Slot& slot, std::size_t inline_size, Extent extent = {})
    {
        slot.label.store(Label{++written_, inline_size, extent}.word(), std::memory_order_release);
        // Stores leave a core in order, so a burst would otherwise wait for each line in turn.
        claim(&slot + slots_ahead);
        // No fence: ChannelSet::review() covers the moment in which this can miss that it is
        // parked.
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (const std::uint64_t bell = ring_.parked.load(std::memory_order_relaxed)) [[unlikely]]
            readers_home_.doorbell.fetch_or(bell, std::memory_order_release);
    }

    // The room for a later extent of that size.
    void claim_heap_ahead(std::size_t lines) const
    {
        if (lines >= lines_for(least_long_copy)) // It may go around the caches.
            return;
        const std::size_t first = lines_written_ + (slots_ahead - 1) * lines;
        for (std::size_t line = first; line < first + lines; ++line)
            claim(&ring_.heap[line % heap_lines * cache_line]);
    }

    Copier& copier_for(Extent extent)
    {
        return extent.chunk == Extent::in_heap ? to_heap_ : to_pool_;
    }
    bool has_room_in_chunk(std::size_t size) const;
    bool prefers_pool(std::size_t size);

    // Each sets `extent`, or returns null.
    std::byte* reserve_heap(std::size_t size, Extent& extent);
    std::byte* reserve_short(std::size_t size, Extent& extent);
    std::byte* reserve_pool(std::size_t size, Extent& extent);
    std::byte* reserve_extent(std::size_t wanted, Extent& extent);

    Ring& ring_;
    SlotNumber written_ = 0;
    SlotNumber slot_limit_ = slot_count;
    LineNumber lines_written_ = 0;
    LineNumber lines_consumed_ = 0;
    bool is_full_ = false;
    bool is_spilling_ = false;       // short payloads into the latest chunk
    std::uint64_t heap_traffic_ = 0; // in bytes
    // All of the heap is still in the reader's own cache when it is written again, and of the pool
    // only a part.
    Copier to_heap_;
    Copier to_pool_;
    CopyTimer timer_;
    Home& readers_home_;
    ChunkPool& pool_;
    std::size_t chunks_taken_ = 0;
    std::size_t chunks_returned_ = 0;
    std::array<ChunkUse, most_chunks_held> chunk_uses_{};
};

} // namespace weft::shm
