// Messages far larger than their buffers, between two processes.
#include "support/pair.h"

#include <rdma/fi_tagged.h>

namespace weft::test {

namespace {

struct Step {
    std::size_t size;
    std::size_t capacity;
};

constexpr std::array steps{Step{8, 4}, Step{8 * MiB, 4 * KiB}, Step{8, 8}, Step{MiB, MiB},
                           Step{eager_sized, eager_sized}};

// As long as the largest message, so that any overrun lands in it.
constexpr std::size_t guard = 8 * MiB;

void send_all(const Channel& parent)
{
    Endpoint endpoint;
    const fi_addr_t peer = connect(endpoint, parent);
    parent.await();
    std::array<const Op*, steps.size()> sends{};
    for (std::size_t i = 0; i < steps.size(); ++i)
        sends[i] = &endpoint.send(peer, steps[i].size, {.seed = i});
    for (const Op* send : sends)
        succeeds(*send);
}

} // namespace

TEST_ON_EACH_LINK(each_oversized_message_gives_one_error_and_the_rest_arrives)
{
    for_each_arrival([](Arrival arrival) {
        Process sender{send_all};
        Endpoint endpoint;
        const fi_addr_t peer = connect(endpoint, sender);
        std::array<Op*, steps.size()> receives{};
        const auto post_all = [&] {
            for (std::size_t i = 0; i < steps.size(); ++i) {
                Op& op = *(receives[i] = &endpoint.incoming(steps[i].capacity + guard));
                CHECK_EQ(
                    fi_trecv(endpoint.ep(), op.data(), steps[i].capacity, nullptr, peer, 0, 0, &op),
                    0);
            }
        };
        const auto let_send = [&] { sender.signal(); };
        arrange(arrival, endpoint, let_send, post_all);
        sender.join();

        for (std::size_t i = 0; i < steps.size(); ++i) {
            const Note note{"step", i};
            const auto [size, capacity] = steps[i];
            const Completion& entry = finishes(*receives[i]);
            CHECK_EQ(entry.err, size > capacity ? FI_ETRUNC : 0);
            CHECK_EQ(entry.len, capacity);
            CHECK_EQ(entry.olen, size - capacity);
            check_pattern(ByteView{receives[i]->buffer}.first(capacity), i);
            check_blank(ByteView{receives[i]->buffer}.last(guard));
        }
        settle(); // A second entry for any of them would fail the poll.
    });
}

} // namespace weft::test
