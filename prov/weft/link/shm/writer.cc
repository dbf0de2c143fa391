#include "link/shm/writer.h"

#include <atomic>
#include <cstring>

namespace weft::shm {
namespace {

// Pages of the pool become resident in the reader, so small messages stay out of it until the heap
// has carried this much.
constexpr std::uint64_t bytes_before_pool = 2_MiB;
constexpr std::size_t longest_small_run = 4_KiB;
// Below this, runs are not worth a slot each.
constexpr std::size_t shortest_lone_run = 1_KiB;

// The reader starts on one extent while the next is written. Short ones let it start sooner, and
// long ones cost less for each byte.
std::size_t step_for(std::size_t size)
{
    return size < 32_KiB ? 8_KiB : size <= 128_KiB ? 16_KiB : chunk_size;
}

} // namespace

ChunkPool::ChunkPool(Home& home) : home_(home)
{
    for (std::uint8_t chunk = 1; chunk <= std::uint8_t{chunk_count}; ++chunk)
        free_.push_back(chunk);
    // Page faults would make the first long message six times slower. Most processes have one pool,
    // and one that has a thousand should not pay a megabyte for each in advance.
    static constinit std::atomic_flag has_touched_one;
    if (!has_touched_one.test_and_set())
        std::memset(home_.chunks.data(), 0, sizeof home_.chunks);
}

std::uint8_t ChunkPool::lend(Writer& borrower)
{
    // A writer gives chunks back only when it needs room, so idle ones have to be asked.
    for (std::size_t i = 0; free_.empty() && i < chunk_count; ++i)
        borrowers_[i]->reclaim();
    if (free_.empty())
        return Extent::in_heap;
    const std::uint8_t chunk = free_.front();
    free_.erase(free_.begin());
    borrowers_[chunk - 1] = &borrower;
    return chunk;
}

void ChunkPool::take_back(std::uint8_t chunk)
{
    free_.push_back(chunk);
    borrowers_[chunk - 1] = nullptr;
}

// Half of the pool is kept for long payloads.
bool ChunkPool::has_chunk_to_spare()
{
    if (free_.size() > chunk_count / 2)
        return true;
    // Idle writers may hold chunks that have been read. Asking a busy one costs a cache miss.
    constexpr std::size_t refusals_per_request = 8;
    if (++refusals_ % refusals_per_request == 0) {
        if (Writer* borrower = borrowers_[refusals_ / refusals_per_request % chunk_count])
            borrower->reclaim();
    }
    return false;
}

Writer::~Writer()
{
    while (chunks_returned_ != chunks_taken_)
        pool_.take_back(chunk_uses_[chunks_returned_++ % most_chunks_held].chunk);
}

bool Writer::await_room()
{
    const auto before = std::pair{slot_limit_, lines_consumed_};
    ring_.writer_awaits_room.exchange(1);
    reclaim();
    return before == std::pair{slot_limit_, lines_consumed_};
}

void Writer::reclaim()
{
    const SlotNumber consumed = ring_.consumed_slots.load(std::memory_order_acquire);
    const SlotNumber unread = written_ - consumed;
    if (unread > slot_count)
        return; // nonsense, by which the reader only starves itself
    const SlotNumber limit = consumed + slot_count;
    is_full_ = is_full_ && limit == slot_limit_;
    slot_limit_ = limit;
    lines_consumed_ = ring_.consumed_lines.load(std::memory_order_acquire);
    for (; chunks_returned_ != chunks_taken_; ++chunks_returned_) {
        const ChunkUse use = chunk_uses_[chunks_returned_ % most_chunks_held];
        if (static_cast<SlotNumber>(written_ - use.slot) <= unread)
            break;
        pool_.take_back(use.chunk);
    }
}

std::byte* Writer::reserve_heap(std::size_t size, Extent& extent)
{
    // An extent does not wrap around.
    const std::size_t before_end = heap_lines - lines_written_ % heap_lines;
    const LineNumber first = lines_written_ + (lines_for(size) > before_end ? before_end : 0);
    const LineNumber end = first + lines_for(size);
    const auto fits = [&] { return static_cast<LineNumber>(end - lines_consumed_) <= heap_lines; };
    if (!fits()) {
        reclaim();
        if (!fits())
            return nullptr;
    }
    lines_written_ = end;
    heap_traffic_ += size;
    extent.size = static_cast<std::uint16_t>(size);
    extent.line = first;
    return &ring_.heap[first % heap_lines * cache_line];
}

bool Writer::has_room_in_chunk(std::size_t size) const
{
    return chunks_taken_ != chunks_returned_ &&
           chunk_uses_[(chunks_taken_ - 1) % most_chunks_held].lines_used + lines_for(size) <=
               chunk_lines;
}

// The heap's lines are still in the reader's own cache when they are written again, which doubles
// the time of a long copy. Most of the pool's have left it.
bool Writer::prefers_pool(std::size_t size)
{
    if (size < least_long_copy || heap_traffic_ < bytes_before_pool)
        return false;
    if (has_room_in_chunk(size))
        return true;
    if (chunks_taken_ != chunks_returned_)
        reclaim();
    return pool_.has_chunk_to_spare();
}

// A busy stream that overflows the heap spills into the pool, a chunk at a time.
std::byte* Writer::reserve_short(std::size_t size, Extent& extent)
{
    if (std::byte* room = prefers_pool(size) ? reserve_pool(size, extent) : nullptr)
        return room;
    if (is_spilling_ && has_room_in_chunk(size))
        return reserve_pool(size, extent);
    is_spilling_ = false;
    if (std::byte* room = reserve_heap(size, extent))
        return room;
    if (heap_traffic_ < bytes_before_pool)
        return nullptr;
    is_spilling_ = true;
    return reserve_pool(size, extent);
}

std::byte* Writer::reserve_pool(std::size_t size, Extent& extent)
{
    if (!has_room_in_chunk(size)) {
        if (chunks_taken_ - chunks_returned_ == most_chunks_held)
            reclaim();
        if (chunks_taken_ - chunks_returned_ == most_chunks_held)
            return nullptr;
        const std::uint8_t chunk = pool_.lend(*this);
        if (chunk == Extent::in_heap)
            return reserve_heap(std::min(size, heap_piece), extent);
        chunk_uses_[chunks_taken_++ % most_chunks_held] = {written_, 0, chunk};
    }
    ChunkUse& use = chunk_uses_[(chunks_taken_ - 1) % most_chunks_held];
    extent = {static_cast<std::uint16_t>(size), use.lines_used, use.chunk};
    use.slot = written_;
    use.lines_used += lines_for(size);
    return &pool_.bytes(extent.chunk)[extent.line * cache_line];
}

std::byte* Writer::reserve_extent(std::size_t wanted, Extent& extent)
{
    return wanted <= longest_small_run ? reserve_short(wanted, extent)
                                       : reserve_pool(wanted, extent);
}

std::size_t Writer::write(BufferView bytes)
{
    const std::size_t step = step_for(bytes.size);
    Cursor rest{bytes};
    while (rest.remaining() > 0 && has_slot()) {
        // A short first run is a header. Inline, it leaves the payload aligned in the extent, and
        // an extent that ends with the payload lets the next header be inline too.
        Cursor ahead = rest;
        const std::size_t first =
            rest.remaining() <= inline_max ? rest.remaining() : ahead.next(SIZE_MAX).size();
        const std::size_t inline_size = first <= inline_max ? first : 0;
        const std::size_t run = inline_size > 0 ? ahead.next(SIZE_MAX).size() : first;
        const std::size_t wanted =
            run >= shortest_lone_run ? std::min(run, step)
                                     : std::min(rest.remaining() - inline_size, longest_small_run);

        Extent extent;
        std::byte* room = nullptr;
        if (rest.remaining() > inline_size && !(room = reserve_extent(wanted, extent)))
            break;
        // The reader polls the slot's line, so that is written last and in one go.
        Cursor inlined = rest;
        rest.skip(inline_size);
        Copier& copier = copier_for(extent);
        const auto copy = [&] {
            rest.advance(extent.size, [&](Bytes run) {
                copier.copy(room, run.data(), run.size());
                room += run.size();
            });
        };
        if (timer_.is_due(extent.size)) {
            timer_.time(extent.size, copy);
            ring_.loans.writing_cost.store(timer_.cost(), std::memory_order_relaxed);
        } else {
            copy();
        }
        inlined.read({next_slot().bytes.data(), inline_size});
        publish(next_slot(), inline_size, extent);
    }
    is_full_ = rest.remaining() > 0;
    return bytes.size - rest.remaining();
}

std::size_t Writer::pack(Cursor generic)
{
    // Packing is slow, so the reader gets something to do soon.
    const std::size_t size = generic.remaining();
    const std::size_t longest_extent = size > 4 * chunk_size ? chunk_size : longest_small_run;
    while (generic.remaining() > 0 && has_slot()) {
        Extent extent;
        std::byte* room = reserve_extent(std::min(generic.remaining(), longest_extent), extent);
        if (!room)
            break;
        copier_for(extent).gather({room, extent.size}, generic);
        publish(next_slot(), 0, extent);
    }
    is_full_ = generic.remaining() > 0;
    return size - generic.remaining();
}

} // namespace weft::shm
