// Gathered sends and scattered receives, split differently on the two sides.
#include "support/pair.h"

#include <rdma/fi_tagged.h>

#include <cstring>

namespace weft::test {

namespace {

using Lengths = std::vector<std::size_t>;

// Pieces of one buffer, in falling address order and with a gap around each, so that a copy that
// takes them for contiguous shows.
class Pieces {
public:
    Pieces(Op& op, const Lengths& lengths) : op_{op}
    {
        std::size_t end = gap;
        for (const std::size_t length : lengths)
            end += length + gap;
        op.buffer = blank(end);
        for (const std::size_t length : lengths) {
            end -= length + gap;
            iov.push_back({length == 0 ? nullptr : op.data() + end, length});
        }
    }

    void fill(ByteView bytes) const { scatter(bytes, op_.buffer); }

    void check_holds(ByteView bytes) const
    {
        Bytes expected = blank(op_.size());
        scatter(bytes, expected);
        check_same(op_.buffer, expected);
    }

    std::vector<iovec> iov;

private:
    static constexpr std::size_t gap = 13;

    void scatter(ByteView bytes, Bytes& image) const
    {
        for (const iovec& piece : iov) {
            const std::size_t length = std::min(piece.iov_len, bytes.size());
            if (length == 0)
                continue;
            const auto offset = static_cast<std::uint8_t*>(piece.iov_base) - op_.data();
            std::memcpy(image.data() + offset, bytes.data(), length);
            bytes = bytes.subspan(length);
        }
    }

    Op& op_;
};

std::size_t sum(const Lengths& lengths)
{
    std::size_t total = 0;
    for (const std::size_t length : lengths)
        total += length;
    return total;
}

std::vector<Lengths> splits_of(std::size_t size)
{
    const std::size_t eighth = size / 8;
    return {
        {size},
        {16, size - 16}, // A header and its payload.
        {size - 1, 1},
        {0, size / 3, 0, 0, size - size / 3, 0},
        {1, 2, 3, eighth, eighth + 1, 2 * eighth, 5, size - 4 * eighth - 12},
    };
}

void check_transfer(Pair& pair, Arrival arrival, bool tagged, const Lengths& gathered,
                    const Lengths& scattered)
{
    Op& send = pair.a.outgoing(0);
    Op& receive = pair.b.incoming(0);
    const Bytes message = pattern(sum(gathered), send.seed);
    const Pieces source{send, gathered};
    const Pieces target{receive, scattered};
    source.fill(message);

    // The arrays are the caller's again once the call returns: these copies die with it.
    const auto call_send = [&] {
        const std::vector<iovec> iov = source.iov;
        return tagged ? fi_tsendv(pair.a.ep(), iov.data(), nullptr, iov.size(), B, 7, &send)
                      : fi_sendv(pair.a.ep(), iov.data(), nullptr, iov.size(), B, &send);
    };
    const auto call_receive = [&] {
        const std::vector<iovec> iov = target.iov;
        return tagged ? fi_trecvv(pair.b.rx(), iov.data(), nullptr, iov.size(), A, 7, 0, &receive)
                      : fi_recvv(pair.b.rx(), iov.data(), nullptr, iov.size(), A, &receive);
    };
    arrange(
        arrival, pair.b, [&] { post(call_send); }, [&] { post(call_receive); });

    const std::size_t stored = std::min(message.size(), sum(scattered));
    const Completion& entry =
        stored < message.size() ? fails_with(FI_ETRUNC, receive) : succeeds(receive);
    CHECK_EQ(entry.len, stored);
    target.check_holds(message);
    succeeds(send);
    source.check_holds(message);
    pair.a.forget_done();
    pair.b.forget_done();
}

} // namespace

TEST_PAIR(any_split_of_a_send_fills_any_split_of_a_receive)
{
    bool tagged = false;
    for_each_path([&](Arrival arrival, std::size_t size) {
        for (const Lengths& gathered : splits_of(size))
            for (const Lengths& scattered : splits_of(size))
                check_transfer(*this, arrival, tagged = !tagged, gathered, scattered);
    });
}

TEST_PAIR(a_short_message_leaves_later_pieces_untouched)
{
    for_each_path([&](Arrival arrival, std::size_t size) {
        check_transfer(*this, arrival, true, {size / 2, size - size / 2}, {7, size, 100});
    });
}

TEST_PAIR(a_long_message_fills_every_piece_and_is_cut)
{
    for_each_path([&](Arrival arrival, std::size_t size) {
        check_transfer(*this, arrival, true, {9, size - 9}, {7, 0, size / 2, 3});
    });
}

TEST_PAIR(no_pieces_and_empty_pieces_make_an_empty_message)
{
    const std::array<Lengths, 3> empties{Lengths{}, Lengths{0}, Lengths(iov_limit, 0)};
    for_each_arrival([&](Arrival arrival) {
        for (const Lengths& gathered : empties)
            for (const Lengths& scattered : empties)
                for (const bool tagged : {false, true})
                    check_transfer(*this, arrival, tagged, gathered, scattered);
    });
}

} // namespace weft::test
