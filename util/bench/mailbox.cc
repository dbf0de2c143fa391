#include "mailbox.h"

#include "payload.h"

namespace weft::bench {
namespace {

std::size_t buffer_count(const Turn& turn)
{
    return turn.buffers == Buffers::reused ? 1 : turn.window;
}

std::size_t stride(std::size_t bytes)
{
    return round_up(bytes, cache_line_bytes);
}

void add_buffers(std::span<Transfer> slots, Arena& arena, std::size_t count, std::size_t bytes)
{
    const auto memory = arena.as_given(arena.take<std::byte>(count * stride(bytes)));
    for (std::size_t slot = 0; slot < slots.size(); ++slot)
        slots[slot].add_part(memory.subspan(slot % count * stride(bytes), bytes));
}

} // namespace

std::size_t Mailbox::memory_for(const Turn& turn)
{
    return round_up(turn.window * sizeof(Transfer), page_bytes) +
           round_up(buffer_count(turn) * stride(turn.header), page_bytes) +
           round_up(buffer_count(turn) * stride(turn.size), page_bytes);
}

Mailbox::Mailbox(Arena& records, Arena& buffers, const Turn& turn, Role sender)
    : slots_(records.take<Transfer>(turn.window)), buffers_(turn.buffers), memory_(buffers),
      seed_(derive_seed(turn.seed, static_cast<std::uint64_t>(sender)))
{
    if (turn.header > 0)
        add_buffers(slots_, buffers, buffer_count(turn), turn.header);
    add_buffers(slots_, buffers, buffer_count(turn), turn.size);
}

std::uint64_t Mailbox::seed_of(std::uint64_t message, std::size_t part) const
{
    return derive_seed(seed_, 2 * message + part);
}

void Mailbox::write(const Transfer& slot, std::uint64_t message) const
{
    const auto write_part = buffers_ == Buffers::fresh ? write_plain_payload : write_payload;
    for (std::size_t part = 0; part < slot.part_count; ++part)
        memory_.write(slot.part(part),
                      [&](auto bytes) { write_part(bytes, seed_of(message, part)); });
}

void Mailbox::poison(const Transfer& slot, std::uint64_t message) const
{
    for (std::size_t part = 0; part < slot.part_count; ++part)
        memory_.write(slot.part(part),
                      [&](auto bytes) { poison_payload(bytes, seed_of(message, part)); });
}

void Mailbox::verify(const Transfer& slot, std::uint64_t message) const
{
    const auto verify_part = buffers_ == Buffers::fresh ? verify_plain_payload : verify_payload;
    for (std::size_t part = 0; part < slot.part_count; ++part)
        memory_.read(slot.part(part), [&](auto bytes) {
            verify_part(bytes, seed_of(message, part),
                        part + 1 < slot.part_count ? "header" : "payload");
        });
}

} // namespace weft::bench
