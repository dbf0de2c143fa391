// Floods at a rank that polls but posts nothing, and the memory that they cost it.
#include "support/job.h"
#include "support/pair.h"
#include "support/usage.h"

#include <rdma/fi_tagged.h>

#include <algorithm>

namespace weft::test {

namespace {

constexpr fi_addr_t receiver = 0;

// Messages tagged 0, 1, 2 and so on from each sender. Their payloads are overlapping slices of one
// pattern, which keeps them distinct and the senders small.
class Flood {
public:
    Flood(std::size_t senders, std::size_t each, std::size_t size)
        : senders_{senders}, each_{each}, size_{size}, bytes_{
                                                           pattern(size + (senders + 1) * each, 1)}
    {}

    // `inspect` runs in the receiver, before the flood and at its height. Returns the bytes whose
    // sends had completed by then, which the receiver must have been holding.
    std::size_t run(const std::function<void(bool is_flooded)>& inspect) const
    {
        Job job{1 + senders_, [&](Rank& rank) {
                    Endpoint endpoint;
                    rank.introduce({&endpoint});
                    rank.index == receiver ? receive(rank, endpoint, inspect)
                                           : send(rank, endpoint);
                }};
        job.join();
        std::size_t held = 0;
        for (std::size_t sender = 1; sender <= senders_; ++sender)
            held += job[sender].read_value<std::size_t>() * size_;
        return held;
    }

private:
    ByteView payload(fi_addr_t sender, std::uint64_t tag) const
    {
        return ByteView{bytes_}.subspan(sender * each_ + tag, size_);
    }

    void send(Rank& rank, Endpoint& endpoint) const
    {
        rank.barrier();
        std::vector<const Op*> sends;
        for (std::uint64_t tag = 0; tag < each_; ++tag) {
            Op& op = endpoint.outgoing(0);
            const void* data = payload(rank.index, tag).data();
            post([&] { return fi_tsend(endpoint.ep(), data, size_, nullptr, receiver, tag, &op); });
            sends.push_back(&op);
        }
        rank.barrier();
        while (endpoint.take_entries(endpoint.send_cq())) {
        }
        rank.launcher.write_value<std::size_t>(std::ranges::count_if(sends, &Op::done));
        rank.barrier();
        for (const Op* op : sends)
            wait_until([&] { return op->done(); }, {}, 3 * default_patience_seconds);
        for (const Op* op : sends)
            succeeds(*op);
    }

    void receive(Rank& rank, Endpoint& endpoint, const std::function<void(bool)>& inspect) const
    {
        open_devices_of(endpoint);
        inspect(false);
        rank.barrier();
        const auto count = [&](Counter which) { return endpoint.counters().total(which); };
        wait_until([&] { return count(Counter::unexpected) == senders_ * each_; });
        settle();
        rank.barrier();
        rank.barrier();
        inspect(true);
        receive_in_reverse(endpoint);
    }

    void receive_in_reverse(Endpoint& endpoint) const
    {
        constexpr std::size_t window = 250;
        CHECK_EQ(each_ % window, 0);
        for (std::uint64_t end = each_; end > 0; end -= window) {
            for (fi_addr_t sender = 1; sender <= senders_; ++sender) {
                std::array<const Op*, window> receives{};
                for (std::size_t i = 0; i < window; ++i)
                    receives[i] = &endpoint.receive(size_, {.tag = end - 1 - i, .source = sender});
                for (std::size_t i = 0; i < window; ++i) {
                    CHECK_EQ(succeeds(*receives[i]).len, size_);
                    check_same(receives[i]->buffer, payload(sender, end - 1 - i));
                }
                endpoint.forget_done();
            }
        }
    }

    std::size_t senders_;
    std::size_t each_;
    std::size_t size_;
    Bytes bytes_;
};

} // namespace

TEST_ON_EACH_LINK(eight_senders_stay_within_the_receivers_room_and_are_received_in_reverse)
{
    constexpr std::size_t room = 4 * MiB;
    constexpr std::size_t for_headers_and_peers = 2 * MiB;
    const Setting setting{"FI_WEFT_UNEXPECTED_MAX", "4M"};
    std::int64_t before = 0;
    const std::size_t held = Flood{8, 500, 16 * KiB}.run([&](bool is_flooded) {
        if (!is_flooded)
            before = private_resident_bytes();
        else if (memory_is_measurable())
            CHECK_LE(private_resident_bytes() - before, room + for_headers_and_peers);
    });
    CHECK_GT(held, 0);
    CHECK_LE(held, room);
}

TEST_ON_EACH_LINK(a_flood_of_100000_unexpected_messages_costs_the_receiver_under_100_mib)
{
    const Setting default_room{"FI_WEFT_UNEXPECTED_MAX", nullptr};
    std::int64_t before = 0;
    // Where memory is not measured, it is enough to overflow the room.
    const std::size_t count = sanitized() ? 20'000 : 100'000;
    const std::size_t held = Flood{1, count, 4 * KiB}.run([&](bool is_flooded) {
        if (!is_flooded) {
            before = resident_bytes();
        } else if (memory_is_measurable()) {
            const std::int64_t cost = peak_resident_bytes() - before;
            report("growth of the resident set", static_cast<double>(cost) / MiB, "MiB");
            CHECK_LT(cost, 100 * MiB);
        }
    });
    CHECK_LE(held, 64 * MiB);
}

} // namespace weft::test
