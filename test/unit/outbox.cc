// What an outbox keeps for replay.
#include "wire/outbox.h"

#include "engine/peer.h"
#include "sim/scattered_bytes.h"
#include "sim/seeds.h"

namespace weft {
namespace {

using sim::ByteVector;

ByteVector unsent_in(const Outbox& outbox)
{
    std::vector<iovec> storage(2 * outbox.blocks());
    Cursor unsent{outbox.gather(storage)};
    ByteVector bytes(unsent.remaining());
    unsent.read(bytes);
    return bytes;
}

TEST(an_outbox_rewinds_to_every_byte_that_it_has_sent)
{
    sim::Random random{1};
    const ByteVector stream = sim::noise(random, 5000);
    const sim::ScatteredBytes body{random, Bytes{stream}.subspan(4500, 400)};
    for (std::size_t position = 0; position <= stream.size(); ++position) {
        Pool<Outbox::Block> pool;
        Outbox outbox{pool};
        outbox.append(Bytes{stream}.first(4476));
        outbox.append_borrowing(Bytes{stream}.subspan(4476, 24), Cursor{body.view()});
        outbox.append(Bytes{stream}.subspan(4900));
        outbox.mark_sent(stream.size());

        outbox.rewind(position);
        CHECK_EQ(outbox.sent(), position);
        CHECK_EQ(outbox.released(), position);
        CHECK_EQ(outbox.end(), stream.size());
        CHECK(sim::same_bytes(unsent_in(outbox), Bytes{stream}.subspan(position)));
        CHECK_EQ(pool.in_use() == 0, position == stream.size());
    }
}

TEST(an_outbox_gives_the_same_stream_however_it_is_sent_released_and_rewound)
{
    sim::for_each_seed(50, [](sim::Random& random) {
        const ByteVector stream = sim::noise(random, 60_KiB);
        Pool<Outbox::Block> pool;
        Outbox outbox{pool};
        const auto some_position_sent = [&] {
            return outbox.sent() - random.size_up_to(outbox.sent() - outbox.released());
        };
        while (outbox.released() < stream.size()) {
            const std::size_t size = std::min(random.up_to(9000), stream.size() - outbox.end());
            const iovec next{const_cast<std::byte*>(stream.data()) + outbox.end(), size};
            switch (random.below(5)) {
            case 0:
                outbox.append({}, Cursor{{{&next, 1}, size}});
                break;
            case 1:
                outbox.append_borrowing({}, Cursor{{{&next, 1}, size}});
                break;
            case 2:
                outbox.mark_sent(outbox.unsent() - random.up_to(outbox.unsent()));
                break;
            case 3:
                outbox.release(some_position_sent());
                break;
            default:
                outbox.rewind(some_position_sent());
            }
            const Bytes expected = Bytes{stream}.first(outbox.end()).subspan(outbox.sent());
            CHECK(sim::same_bytes(unsent_in(outbox), expected));
        }
        CHECK_EQ(pool.in_use(), 0);
    });
}

TEST(a_payload_never_starts_just_beside_its_place_in_a_page)
{
    alignas(4_KiB) static std::array<std::byte, 8_KiB> memory;
    for (std::size_t offset = 0; offset < 4_KiB; offset += 8) {
        Pool<Outbox::Block> pool;
        LinkCounters counters{};
        Peer peer{pool, counters};
        peer.link.copies_in_kernel = true;
        const iovec piece{&memory[offset], 4_KiB};
        peer.append_borrowing(bytes_of(MessageFrame{}), Cursor{{{&piece, 1}, piece.iov_len}});
        const std::size_t ahead = (peer.outbox.unsent() - offset) % 4_KiB;
        CHECK(ahead >= 32 && ahead <= 4_KiB - 32);
    }
}

} // namespace
} // namespace weft
