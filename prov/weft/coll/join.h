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
    void fail(int code, Rank rank, std::string_view text) noexcept;

    // ---- Once it has ended.

    const Record& record_of(Rank rank) const
    {
        return records_[(rank + records_.size() - self_) % records_.size()];
    }
    // It is the same at all members that have taken part in the same join.
    std::uint64_t digest() const;

    int error = 0;
    Rank culprit = 0;
    std::array<char, 512> reason{};

private:
    void run() override;
    void exchange(Message& message, PeerHold& hold, std::size_t partner, iovec records);
    void on_message_end(const Message& message, const Failure* failure) noexcept override;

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
