#include "link/shm/writer.h"

namespace weft::shm {

ChunkPool::ChunkPool(Home& home) : home_(home)
{
    for (std::uint8_t chunk = 1; chunk <= std::uint8_t{chunk_count}; ++chunk)
        free_.push_back(chunk);
}

std::uint8_t ChunkPool::lend(Writer& borrower)
{
    // A writer gives chunks back only when it needs room, so idle ones have to be asked.
    for (std::size_t i = 0; free_.empty() && i < chunk_count; ++i) {
        if (borrowers_[i])
            borrowers_[i]->reclaim();
    }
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
}

Writer::~Writer()
{
    while (loans_ended_ != loans_made_)
        pool_.take_back(loans_[loans_ended_++ % most_loans].chunk);
}

void Writer::forfeit_loans()
{
    reclaim();
    while (loans_ended_ != loans_made_)
        pool_.write_off(loans_[loans_ended_++ % most_loans].chunk);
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
    slot_limit_ = consumed + slot_count;
    lines_consumed_ = ring_.consumed_lines.load(std::memory_order_acquire);
    for (; loans_ended_ != loans_made_; ++loans_ended_) {
        const Loan loan = loans_[loans_ended_ % most_loans];
        if (static_cast<SlotNumber>(written_ - loan.slot) <= unread)
            break;
        pool_.take_back(loan.chunk);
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
    extent.size = static_cast<std::uint16_t>(size);
    extent.line = first;
    return &ring_.heap[first % heap_lines * cache_line];
}

std::byte* Writer::reserve_extent(std::size_t wanted, Extent& extent)
{
    if (wanted <= heap_piece)
        return reserve_heap(wanted, extent);
    if (loans_made_ - loans_ended_ == most_loans) {
        reclaim();
        if (loans_made_ - loans_ended_ == most_loans)
            return nullptr;
    }
    extent.chunk = pool_.lend(*this);
    if (extent.chunk == Extent::in_heap)
        return reserve_heap(heap_piece, extent);
    loans_[loans_made_++ % most_loans] = {written_, extent.chunk};
    extent.size = static_cast<std::uint16_t>(wanted);
    return pool_.bytes(extent.chunk).data();
}

std::size_t Writer::write(BufferView bytes)
{
    // Pages of the pool become resident in the reader, so a pile of small messages stays out of it.
    const bool is_bulk = std::any_of(bytes.pieces.begin(), bytes.pieces.end(),
                                     [](const iovec& piece) { return piece.iov_len > 4_KiB; });
    const std::size_t longest_extent = is_bulk ? chunk_size : heap_piece;
    Cursor rest{bytes};
    while (rest.remaining() > 0 && has_slot()) {
        // A short first run is a header. Inline, it leaves the payload aligned in the extent.
        const std::size_t first =
            rest.remaining() <= inline_max ? rest.remaining() : Cursor{rest}.next(SIZE_MAX).size();
        const std::size_t inline_size = first <= inline_max ? first : 0;

        Extent extent;
        std::byte* room = nullptr;
        if (rest.remaining() > inline_size &&
            !(room =
                  reserve_extent(std::min(rest.remaining() - inline_size, longest_extent), extent)))
            break;
        // The reader polls the slot's line, so that is written last and in one go.
        Cursor inlined = rest;
        rest.skip(inline_size);
        Copier& copier = extent.chunk == Extent::in_heap ? to_heap_ : to_pool_;
        rest.advance(extent.size, [&](Bytes run) {
            copier.copy(room, run.data(), run.size());
            room += run.size();
        });
        inlined.read({next_slot().bytes.data(), inline_size});
        publish(next_slot(), inline_size, extent);
    }
    return bytes.size - rest.remaining();
}

std::size_t Writer::pack(Cursor medium)
{
    // Packing is slow, so the reader gets something to do soon.
    const std::size_t size = medium.remaining();
    const std::size_t longest_extent = size > 4 * chunk_size ? chunk_size : heap_size / 8;
    while (medium.remaining() > 0 && has_slot()) {
        Extent extent;
        std::byte* room = reserve_extent(std::min(medium.remaining(), longest_extent), extent);
        if (!room)
            break;
        (extent.chunk == Extent::in_heap ? to_heap_ : to_pool_).gather({room, extent.size}, medium);
        publish(next_slot(), 0, extent);
    }
    return size - medium.remaining();
}

} // namespace weft::shm
