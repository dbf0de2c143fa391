// The receiving end of a ring.
#pragma once

#include <bit>

#include "link/shm/layout.h"
#include "wire/sink.h"

namespace weft::shm {

class Reader {
public:
    Reader(Ring& ring, const Home& writers_home) : ring_(ring), writers_home_(writers_home) {}

    bool has_input() const { return is_written(next_label()); }

    // Takes at most one lap of the ring, so that a fast writer cannot keep the caller here.
    // There must be input.
    [[gnu::always_inline]] void drain(Peer& peer, StreamSink auto& sink)
    {
        Label label = next_label();
        std::size_t budget = slot_count;
        do {
            const Slot& slot = ring_.slots[consumed_.slots % slot_count];
            ++consumed_.slots;
            if (label.inline_size > slot.bytes.size()) [[unlikely]]
                return sink.on_violation(peer, "a slot of its ring is overfull");
            Bytes bytes{slot.bytes.data(), label.inline_size};
            if (label.extent_size == 0)
                sink.on_bytes(peer, bytes);
            else
                take_with_extent(peer, sink, bytes, label);
            label = next_label();
        } while (is_written(label) && --budget > 0);
        publish();
    }

    // With a nonzero `bell`, asks the writer to ring it after each write.
    void set_parked(std::uint64_t bell) { ring_.parked.store(bell, std::memory_order_relaxed); }

    SlotNumber position() const { return consumed_.slots; }

private:
    Label next_label() const
    {
        // Pairs with the release in Writer::publish().
        return std::bit_cast<Label>(
            ring_.slots[consumed_.slots % slot_count].label.load(std::memory_order_acquire));
    }

    bool is_written(Label label) const
    {
        return label.stamp == static_cast<SlotNumber>(consumed_.slots + 1);
    }

    [[gnu::noinline]] void take_with_extent(Peer& peer, StreamSink auto& sink, Bytes inlined,
                                            Label label)
    {
        Bytes room;
        if (label.chunk == Label::in_heap) {
            room = Bytes{ring_.heap}.subspan(label.extent_line % heap_lines * cache_line);
            consumed_.lines = label.extent_line + lines_for(label.extent_size);
        } else if (label.chunk <= chunk_count) {
            room = writers_home_.chunks[label.chunk - 1];
        }
        if (label.extent_size > room.size())
            return sink.on_violation(peer, "a slot of its ring points outside shared memory");

        for (const Bytes bytes : {inlined, room.first(label.extent_size)}) {
            if (!bytes.empty())
                sink.on_bytes(peer, bytes);
        }
        publish(); // at once, so that the writer can refill this room while the next is read
    }

    void publish()
    {
        // Pairs with the acquire in Writer::reclaim(): the bytes have been read by then.
        ring_.consumed.store(std::bit_cast<std::uint32_t>(consumed_), std::memory_order_release);
    }

    Ring& ring_;
    Consumed consumed_;
    const Home& writers_home_;
};

} // namespace weft::shm
