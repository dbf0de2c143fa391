// The receiving end of a ring.
#pragma once

#include "link/shm/layout.h"
#include "wire/sink.h"

namespace weft::shm {

class Reader {
public:
    Reader(Ring& ring, const Home& writers_home) : ring_(ring), writers_home_(writers_home) {}

    bool has_input() const { return is_written(next_label()); }

    // Takes at most one lap of the ring, so that a fast writer cannot keep the caller here.
    [[gnu::noinline]] void drain(Peer& peer, ByteSink auto& sink)
    {
        const SlotNumber last = consumed_.slots + slot_count;
        for (Label label = next_label(); is_written(label) && consumed_.slots != last;
             label = next_label()) {
            const Slot& slot = ring_.slots[consumed_.slots++ % slot_count];
            if (label.size_if_inline() <= inline_max) [[likely]]
                sink.on_bytes(peer, {slot.bytes.data(), label.size_if_inline()});
            else
                take_with_extent(peer, sink, slot, label);
        }
        publish();
    }

    // With a nonzero `bell`, asks the writer to ring it after each write.
    void set_parked(std::uint64_t bell) { ring_.parked.store(bell, std::memory_order_relaxed); }

    SlotNumber position() const { return consumed_.slots; }

private:
    Label next_label() const
    {
        // Pairs with the release in Writer::publish().
        return Label{
            ring_.slots[consumed_.slots % slot_count].label.load(std::memory_order_acquire)};
    }

    bool is_written(Label label) const
    {
        return label.stamp() == static_cast<SlotNumber>(consumed_.slots + 1);
    }

    [[gnu::noinline]] void take_with_extent(Peer& peer, ByteSink auto& sink, const Slot& slot,
                                            Label label)
    {
        const Extent extent = label.extent();
        Bytes room;
        if (extent.chunk == Extent::in_heap) {
            room = Bytes{ring_.heap}.subspan(extent.line % heap_lines * cache_line);
            consumed_.lines = extent.line + lines_for(extent.size);
        } else if (extent.chunk <= chunk_count) {
            room = writers_home_.chunks[extent.chunk - 1];
        }
        if (label.inline_size() > inline_max || extent.size > room.size())
            return sink.on_violation(peer, "a slot of its ring points outside shared memory");

        for (const Bytes bytes :
             {Bytes{slot.bytes}.first(label.inline_size()), room.first(extent.size)}) {
            if (!bytes.empty())
                sink.on_bytes(peer, bytes);
        }
        // At once, so that the writer can refill this room while the next is read.
        if (extent.chunk == Extent::in_heap)
            ring_.consumed_lines.store(consumed_.lines, std::memory_order_release);
        publish();
    }

    void publish()
    {
        // Pairs with the acquire in Writer::reclaim(): the bytes have been read by then.
        ring_.consumed_slots.store(consumed_.slots, std::memory_order_release);
    }

    Ring& ring_;
    struct {
        SlotNumber slots = 0;
        LineNumber lines = 0;
    } consumed_;
    const Home& writers_home_;
};

} // namespace weft::shm
