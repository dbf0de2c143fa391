// Both ends of a shared-memory ring, whose other side writes whatever it likes into it.
#include <memory>

#include "fuzz/target.h"
#include "link/shm/reader.h"
#include "link/shm/writer.h"

namespace weft::fuzz {
namespace {

using namespace shm;

enum class Move : std::uint8_t {
    fill_slot,
    fill_next_slot,
    read,
    claim_progress,
    write,
    take,
    count
};

bool lies_in(Bytes bytes, Bytes room)
{
    return bytes.data() >= room.data() && bytes.size() <= room.size() &&
           static_cast<std::size_t>(bytes.data() - room.data()) <= room.size() - bytes.size();
}

struct BoundsChecker {
    void on_bytes(Peer&, Bytes bytes) const
    {
        const auto in_slot = [&](const Slot& slot) { return lies_in(bytes, slot.bytes); };
        const auto in_chunk = [&](const auto& chunk) { return lies_in(bytes, chunk); };
        CHECK(lies_in(bytes, ring.heap) ||
              std::any_of(home.chunks.begin(), home.chunks.end(), in_chunk) ||
              std::any_of(ring.slots.begin(), ring.slots.end(), in_slot));
    }
    void on_bytes(Peer& peer, Bytes head, Bytes body) const
    {
        on_bytes(peer, head);
        on_bytes(peer, body);
    }
    static bool only_copies(Peer&) { return true; }
    static void on_violation(Peer&, std::string_view cause) { CHECK(!cause.empty()); }

    const Ring& ring;
    const Home& home;
};

void check_no_chunk_is_lost(ChunkPool& pool, Writer& borrower)
{
    std::uint64_t lent = 0;
    for (std::size_t count = 0; count < chunk_count; ++count)
        lent |= std::uint64_t{1} << pool.lend(borrower);
    CHECK_EQ(lent, ((std::uint64_t{1} << chunk_count) - 1) << 1);
}

} // namespace

std::vector<ByteVector> seeds()
{
    const auto slot = [](std::size_t inline_size, Extent extent) {
        return join(Move::fill_next_slot, Label{0, inline_size, extent}.word(), Move::read);
    };
    const auto write = [](std::uint16_t size) { return join(Move::write, size); };
    return {slot(8, {}), slot(24, {.size = 100, .line = 3}), slot(0, {.size = 9000, .chunk = 2}),
            join(write(8), write(500), write(60'000), Move::claim_progress, SlotNumber{3},
                 LineNumber{8}, write(60'000))};
}

void try_input(Input input)
{
    static const auto home = std::make_unique<Home>();
    static ByteVector payload(UINT16_MAX);
    const auto inward = std::make_unique<Ring>();
    const auto outward = std::make_unique<Ring>();
    ChunkPool pool{*home};
    Reader reader{*inward, *home};
    auto writer = std::make_unique<Writer>(*outward, *home, pool);
    BoundsChecker sink{*inward, *home};
    Peer& peer = reinterpret_cast<Peer&>(sink); // A link only passes it along.

    for (SlotNumber filled = 0; !input.empty();) {
        switch (Move(input.take<std::uint8_t>() % static_cast<unsigned>(Move::count))) {
        case Move::fill_slot: {
            Slot& slot = inward->slots[input.take<std::uint8_t>() % slot_count];
            slot.label = input.take<std::uint64_t>();
            break;
        }
        case Move::fill_next_slot: {
            Slot& slot = inward->slots[filled++ % slot_count];
            slot.label = (input.take<std::uint64_t>() & ~std::uint64_t{UINT16_MAX}) | filled;
            break;
        }
        case Move::read:
            reader.drain(peer, sink);
            break;
        case Move::take: {
            const auto take = [&](auto... parts) {
                sink.on_bytes(peer, parts...);
                return true;
            };
            if (reader.has_input() && !reader.try_take<0>(take))
                reader.try_take_with_extent(take);
            break;
        }
        case Move::claim_progress:
            outward->consumed_slots = input.take<SlotNumber>();
            outward->consumed_lines = input.take<LineNumber>();
            break;
        default: { // Move::write
            const iovec piece{payload.data(), input.take<std::uint16_t>()};
            const std::size_t written = writer->write({{&piece, 1}, piece.iov_len});
            CHECK_LE(written, piece.iov_len);
            if (written < piece.iov_len)
                writer->await_room();
        }
        }
    }
    writer = std::make_unique<Writer>(*inward, *home, pool);
    check_no_chunk_is_lost(pool, *writer);
}

} // namespace weft::fuzz
