// The receiving end of a ring.
#pragma once

#include "link/shm/copy_cost.h"
#include "link/shm/layout.h"

namespace weft {
struct Peer;
}

namespace weft::shm {

// What a reader hands the stream to. It is a template parameter, so that the engine can be inlined.
template <class T>
concept ByteSink = requires(T& sink, Peer& peer, Bytes bytes, std::string_view cause)
{
    sink.on_bytes(peer, bytes);
    sink.on_bytes(peer, bytes, bytes); // a slot's own bytes, and its extent
    sink.only_copies(peer);            // the next bytes, rather than unpack or reduce them
    sink.on_violation(peer, cause);    // The ring is corrupt.
};

class Reader {
public:
    Reader(Ring& ring, const Home& writers_home) : ring_(ring), writers_home_(writers_home) {}

    bool has_input() const { return next_label().stamp() == next_stamp_; }

    bool has_long_input() const
    {
        return has_input() && next_label().extent().chunk != Extent::in_heap;
    }

    // Takes little more than the ring can hold at once, so that a fast writer cannot keep the
    // caller here, and outrun the receives that the application has yet to post. Returns whether
    // there was part of a long message.
    [[gnu::noinline]] bool drain(Peer& peer, ByteSink auto& sink)
    {
        std::size_t from_heap = 0;
        std::size_t from_pool = 0;
        for (std::size_t left = take_wait() ? 1 : slot_count; left > 0 && has_input(); --left) {
            const Slot& slot = *next_slot_;
            const Label label = next_label();
            advance();
            if (label.size_if_inline() <= inline_max) [[likely]] {
                sink.on_bytes(peer, {slot.bytes.data(), label.size_if_inline()});
                continue;
            }
            take_with_extent(peer, sink, slot, label);
            const Extent extent = label.extent();
            (extent.chunk == Extent::in_heap ? from_heap : from_pool) += extent.size;
            if (from_heap > heap_size || from_pool > most_chunks_held * chunk_size)
                break;
        }
        publish();
        return from_pool > 0;
    }

    // The short path, for a ring that has input. Returns false, having done nothing, if the next
    // slot has an extent or fewer bytes than `shortest`, or if `take` refuses them.
    template <std::size_t shortest>
    [[gnu::always_inline]] bool try_take(auto take)
    {
        const Slot& slot = *next_slot_;
        const std::size_t size = next_label().size_if_inline();
        if (size - shortest > inline_max - shortest || !take(Bytes{slot.bytes.data(), size}))
            return false;
        advance();
        publish();
        return true;
    }

    // The start of the next slot, as a hint: the writer can change it.
    template <class Header>
    Header peek() const
    {
        return load<Header>(next_slot_->bytes.data());
    }

    // The same for a slot that has an extent. `take` is given the inline bytes, and those.
    [[gnu::always_inline]] bool try_take_with_extent(auto take)
    {
        const Label label = next_label();
        const std::byte* body = locate(label);
        if (!body || label.extent().size == 0 ||
            !take(Bytes{next_slot_->bytes.data(), label.inline_size()},
                  Bytes{body, label.extent().size}))
            return false;
        advance();
        release(label.extent());
        return true;
    }

    // For a poll that has found the ring empty, and will look again at once. Only a slot says that
    // the heap has been written, so that would otherwise be fetched after the slot, and not with
    // it.
    [[gnu::always_inline]] void wait()
    {
        __builtin_prefetch(next_line_);
        has_waited_ = true;
    }

    // Whether it has waited for the slot that it takes now. If so, the one after that is probably
    // empty, and its writer has claimed it: a look would hold up the message by a cache miss.
    [[gnu::always_inline]] bool take_wait()
    {
        if (!has_waited_)
            return false;
        has_waited_ = false;
        return true;
    }

    // With a nonzero `bell`, asks the writer to ring it after each write.
    void set_parked(std::uint64_t bell) { ring_.parked.store(bell, std::memory_order_relaxed); }

    const CopyTimer& timer() const { return timer_; }

    // How many slots it has taken.
    SlotNumber position() const { return next_stamp_ - 1; }

private:
    static constexpr std::size_t longest_watched = 256;

    // Pairs with the release in Writer::publish().
    Label next_label() const { return Label{next_slot_->label.load(std::memory_order_acquire)}; }

    void advance() { next_slot_ = &ring_.slots[next_stamp_++ % slot_count]; }

    // Returns where the extent starts, or null if the label points outside shared memory.
    [[gnu::always_inline]] const std::byte* locate(Label label) const
    {
        const Extent extent = label.extent();
        Bytes room;
        if (extent.chunk == Extent::in_heap)
            room = Bytes{ring_.heap}.subspan(extent.line % heap_lines * cache_line);
        else if (extent.chunk <= chunk_count)
            room = Bytes{writers_home_.chunks[extent.chunk - 1]}.subspan(extent.line % chunk_lines *
                                                                         cache_line);
        return label.inline_size() > inline_max || extent.size > room.size() ? nullptr
                                                                             : room.data();
    }

    [[gnu::noinline]] void take_with_extent(Peer& peer, ByteSink auto& sink, const Slot& slot,
                                            Label label)
    {
        const std::byte* start = locate(label);
        if (!start)
            return sink.on_violation(peer, "a slot of its ring points outside shared memory");
        const Bytes head = Bytes{slot.bytes}.first(label.inline_size());
        const Bytes body{start, label.extent().size};
        if (!head.empty())
            sink.on_bytes(peer, head, body);
        else if (timer_.is_due(body.size()) && sink.only_copies(peer))
            timer_.time(body.size(), [&] { sink.on_bytes(peer, body); });
        else
            sink.on_bytes(peer, body);
        release(label.extent());
    }

    // At once, so that the writer can refill this room while the next is read.
    [[gnu::always_inline]] void release(Extent extent)
    {
        if (extent.chunk == Extent::in_heap) {
            const LineNumber end = extent.line + lines_for(extent.size);
            ring_.consumed_lines.store(end, std::memory_order_release);
            // A longer payload would be taken from its writer while that is still at it.
            next_line_ = this;
            if (extent.size <= longest_watched)
                next_line_ = &ring_.heap[end % heap_lines * cache_line];
        }
        publish();
    }

    void publish()
    {
        // Pairs with the acquire in Writer::reclaim(): the bytes have been read by then.
        ring_.consumed_slots.store(position(), std::memory_order_release);
    }

    Ring& ring_;
    const Slot* next_slot_ = ring_.slots.data();
    const void* next_line_ = this; // to watch; any that is cached will do for none
    SlotNumber next_stamp_ = 1;
    bool has_waited_ = false;
    const Home& writers_home_;
    CopyTimer timer_;
};

} // namespace weft::shm
