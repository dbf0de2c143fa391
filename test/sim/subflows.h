// One direction of a simulated connection that is striped: the provider's writer and reader, joined
// by sockets that each have a pace and a capacity of their own, and that come and go.
#pragma once

#include <deque>
#include <map>

#include "sim/random.h"
#include "wire/stripe_reader.h"
#include "wire/stripe_writer.h"

namespace weft::sim {

class Subflows {
public:
    // The stream is at `position`, and no message in it is much longer than `largest`.
    Subflows(Random& random, StreamPosition position, std::size_t largest);

    std::size_t write(BufferView bytes, const Outbox& outbox);
    // It checks that so much would arrive if the writer's process ended.
    StreamPosition transmitted();

    bool has_work() const;
    // Moves a few bytes on some socket, or changes the subflows. Returns what the reader has got,
    // which is at most so much.
    std::vector<std::byte> step(std::size_t most);

    std::uint64_t bytes_beside_primary() const { return bytes_beside_primary_; }
    std::uint64_t receipts() const { return receipts_; }

private:
    struct Pipe final : Outlet {
        Pipe(Random& seeded, std::size_t largest);

        std::size_t send(std::span<const iovec> pieces) override;
        std::size_t unsent() const override { return bytes.size() - on_their_way; }
        std::size_t unacknowledged() const override { return bytes.size() - arrived; }
        void move();
        std::size_t read(MutableBytes into);

        Random* random;
        std::size_t capacity;
        std::uint64_t slowness;
        std::deque<std::byte> bytes{};
        std::size_t arrived = 0;      // the first so many
        std::size_t on_their_way = 0; // with those
        bool is_closed = false;
    };

    void change_subflows();
    std::vector<std::byte> read(std::size_t most);

    Random& random_;
    std::size_t largest_;
    std::map<SubflowId, Pipe> pipes_;
    Pipe map_;
    StripeWriter writer_;
    StripeReader reader_;
    StreamPosition read_;
    Instant now_;
    std::uint32_t last_id_ = 0;
    bool has_receipt_ = false; // on its way
    std::uint64_t bytes_beside_primary_ = 0;
    std::uint64_t receipts_ = 0;
};

} // namespace weft::sim
