#pragma once

#include "coll/round.h"
#include "coll/topology.h"

namespace weft::coll {

// Tells every member the host and the group id of every other, by Bruck's allgather.
//
// After a failure it goes on, and passes the error along in its messages. So every live member
// receives all that was sent to it, and nothing is left over for the next join with that tag.
class Join final : public Round {
public:
    struct Record {
        HostId host;
        std::uint64_t endpoint;
        GroupId group;
        Rank rank;
    };

    // It starts when it is first run. `on_end` may destroy it.
    Join(Messenger& messenger, std::span<const fi_addr_t> addresses, Record own, Tag tag,
         std::function<void()> on_end)
        : Round(messenger), addresses_(addresses), self_(own.rank), tag_(tag),
          on_end_(std::move(on_end)), records_(addresses.size(), own)
    {}

    // Only the first error counts.
    void fail(int code, Rank rank, std::string_view text) noexcept
    {
        if (error != 0)
            return;
        error = code;
        culprit = rank;
        text.copy(reason.data(), reason.size() - 1);
    }

    // ---- Once it has ended.

    const Record& record_of(Rank rank) const
    {
        return records_[(rank + records_.size() - self_) % records_.size()];
    }

    // It is the same at all members that have taken part in the same join.
    std::uint64_t digest() const
    {
        std::uint64_t hash = 0;
        for (Rank rank = 0; rank < records_.size(); ++rank)
            hash = mix(mix(hash, record_of(rank).endpoint), record_of(rank).group);
        return hash;
    }

    int error = 0;
    Rank culprit = 0;
    std::array<char, 512> reason{};

private:
    void run() override
    {
        if (!is_idle())
            return;
        const std::size_t members = records_.size();
        if (distance_ >= members) {
            for (Rank rank = 0; rank < members; ++rank) {
                if (record_of(rank).rank != rank)
                    fail(FI_EINVAL, rank, "its set is not the same as this one");
            }
            return std::function{on_end_}();
        }

        const std::size_t distance = std::exchange(distance_, 2 * distance_);
        const std::size_t size = std::min(distance, members - distance) * sizeof(Record);
        exchange(outgoing_, holds_[0], (self_ + members - distance) % members,
                 {records_.data(), size});
        exchange(incoming_, holds_[1], (self_ + distance) % members, {&records_[distance], size});
        wait();
    }

    void exchange(Message& message, PeerHold& hold, std::size_t partner, iovec records)
    try {
        Peer& peer = messenger_.peer_at(addresses_[partner]);
        hold.reset(&peer);
        post(message, static_cast<Rank>(partner), peer, [&] {
            const std::uint64_t data =
                std::uint64_t{culprit} << 32 | static_cast<std::uint32_t>(error);
            if (&message == &incoming_)
                messenger_.receive(peer, tag_, view_of(records), &message);
            else
                messenger_.send(peer, tag_, view_of(records), data, &message);
        });
    } catch (const std::exception& exception) {
        fail(code_of(exception), self_, exception.what());
    }

    void on_message_end(const Message& message, const Failure* failure) noexcept override
    {
        if (failure)
            fail(failure->code, message.partner, failure->text);
        else if (const auto code = static_cast<std::uint16_t>(message.data); code != 0)
            fail(code, static_cast<Rank>(message.data >> 32), "another member has reported it");
    }

    std::span<const fi_addr_t> addresses_;
    Rank self_;
    Tag tag_;
    std::function<void()> on_end_;
    std::vector<Record> records_; // starting with this member's
    std::size_t distance_ = 1;
    Message outgoing_{*this};
    Message incoming_{*this};
    std::array<PeerHold, 2> holds_;
};

} // namespace weft::coll
