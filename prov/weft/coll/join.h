#pragma once

#include "coll/post.h"
#include "coll/roster.h"

#include <functional>
#include <string>

namespace weft::coll {

// Tells every member the host of every other, and its number for the group, by Bruck's allgather.
//
// After a failure it goes on, and passes the bad news along in its messages. So every live member
// takes all that was sent to it, and nothing is left over for the next join with that tag.
class Join final : public Chore {
public:
    struct Record {
        HostId host;
        std::uint64_t endpoint;
        GroupId group;
        Rank rank;
    };

    // `on_end` may destroy it.
    Join(Post& post, std::span<const fi_addr_t> addresses, Record own, Tag tag,
         std::function<void()> on_end);

    void start() { post_.schedule(*this); }

    // ---- Once it has ended.

    const Record& record_of(Rank rank) const
    {
        return records_[(rank + records_.size() - self_) % records_.size()];
    }
    int error() const { return error_; }
    std::string cause() const;
    // Members that have taken part in the same join have the same.
    std::uint64_t digest() const;

    void run() override;

private:
    struct Leg final : CompletionHandler {
        explicit Leg(Join& of) : join(of) {}
        void on_outcome(const fi_cq_tagged_entry& entry, const Failure* failure) noexcept override;

        Join& join;
        Rank partner = 0;
        PeerHold peer;
        bool is_under_way = false;
    };

    void start(Leg& leg, std::size_t partner, Record* first, std::size_t count);
    void check_ranks();
    void note(int error, Rank culprit, std::string_view text) noexcept;

    Post& post_;
    std::span<const fi_addr_t> addresses_;
    Rank self_;
    Tag tag_;
    std::function<void()> on_end_;
    std::vector<Record> records_; // from this member's on
    std::size_t distance_ = 1;
    Leg outgoing_{*this};
    Leg incoming_{*this};

    int error_ = 0;
    Rank culprit_ = 0;
    std::array<char, 512> text_{};
};

} // namespace weft::coll
