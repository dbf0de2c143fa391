// The reader of a striped stream, whose peer puts whatever it likes into the map.
#include "base/error.h"
#include "fuzz/target.h"
#include "wire/stripe_reader.h"

namespace weft::fuzz {
namespace {

enum class Move : std::uint8_t { map_bytes, next_stripe, read, count };

} // namespace

std::vector<ByteVector> seeds()
{
    const auto stripe = [](std::uint8_t gap, std::uint32_t size, std::uint32_t subflow) {
        return join(Move::next_stripe, gap, size, subflow);
    };
    const auto read = [](std::uint16_t size) { return join(Move::read, size); };
    return {
        join(read(5), stripe(9, 100, 1), read(9), read(60), read(60), stripe(0, 7, 0), read(7),
             stripe(0, 0, 0), read(1000)),
        join(Move::map_bytes, std::uint8_t{sizeof(Stripe)}, Stripe{0, 3, SubflowId{2}}, read(3))};
}

void try_input(Input input)
{
    StripeReader reader{0};
    StreamPosition position = 0;
    std::size_t map_size = 0;
    std::size_t receipts = 0;
    while (!input.empty()) {
        std::optional<StripeReader::Source> source;
        try {
            source = reader.next();
        } catch (const Error& error) {
            CHECK(*error.what() != '\0');
            return;
        }
        // A read of nothing would look like the end of the socket.
        CHECK(!source || source->most > 0);
        CHECK(!source || source->is_bounded() || source->subflow == SubflowId::primary);
        receipts += reader.take_receipt() ? 1 : 0;
        CHECK_LE(receipts, (map_size / sizeof(Stripe) + 1) / 2);

        const auto move = Move(input.take<std::uint8_t>() % static_cast<unsigned>(Move::count));
        if (move == Move::read) {
            const std::size_t size =
                std::min<std::size_t>(input.take<std::uint16_t>(), source ? source->most : 0);
            reader.on_read(size);
            position += size;
        } else if (!source || !source->is_bounded()) {
            const MutableBytes room = reader.room();
            CHECK_GE(room.size(), UINT8_MAX);
            const ByteVector bytes =
                move == Move::map_bytes
                    ? input.take_up_to(input.take<std::uint8_t>())
                    : join(Stripe{position + input.take<std::uint8_t>(),
                                  input.take<std::uint32_t>(), input.take<SubflowId>()});
            std::ranges::copy(bytes, room.begin());
            reader.on_map_read(bytes.size());
            map_size += bytes.size();
        }
    }
}

} // namespace weft::fuzz
