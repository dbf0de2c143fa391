#pragma once

#include "coll/join.h"
#include "coll/notice.h"
#include "coll/operation.h"

namespace weft::coll {

// One member's view of a group, from its join until it has left.
class Group final : public Chore {
public:
    struct Plan {
        std::vector<fi_addr_t> addresses; // by rank
        Rank self;
        GroupId id;
        std::uint64_t endpoint;    // tells this member from any other
        std::uint64_t fingerprint; // the same at every member
        // Its error is 0 for a success. It is called under the progress lock, unless the group is
        // left.
        std::function<void(int error, const std::string& cause)> on_joined;
    };

    struct Member {
        PeerHold peer; // once they have met
        GroupId id = 0;
        bool has_been_greeted = false;
        bool has_greeted = false;
        bool has_given_up = false; // It has sent its doom, so its death is no news.
    };

    // More are refused with -FI_EAGAIN.
    static constexpr std::size_t most_operations = 1024;

    // `on_rest` follows the join, and each time that a group which has been left may have come to
    // rest.
    Group(Post& post, Plan plan, HostId host, std::function<void(Group&)> on_rest);
    ~Group();

    GroupId id() const { return plan_.id; }
    Rank size() const { return static_cast<Rank>(members_.size()); }
    Rank self() const { return plan_.self; }
    // Empty for an address that is no member's.
    std::optional<Rank> rank_of(fi_addr_t address) const;

    // Null once that has ended.
    Join* join() const { return join_.get(); }
    Tag join_tag() const { return Tag::of_join(plan_.fingerprint); }

    // `describe` fills in a blank Call, or throws. Returns 0, -FI_EAGAIN, or -FI_EOPBADSTATE if the
    // group has not been joined.
    [[gnu::always_inline]] int start(auto describe)
    {
        if (!roster_)
            return -FI_EOPBADSTATE;
        if (active_count_ == most_operations)
            return -FI_EAGAIN;

        if (spare_.empty()) [[unlikely]]
            add_spare();
        Operation& operation = *spare_.back();
        describe(operation.blank_call());
        operation.start(next_sequence_);
        spare_.remove(operation);
        active_.push_back(operation);
        ++active_count_;
        --spare_count_;
        ++next_sequence_;
        return 0;
    }
    // What is under way fails at every member, and so does what they start later.
    void leave();
    bool has_operations() const { return !active_.empty(); }
    bool expects_input() const { return has_operations() || (join_ && !has_left_); }
    bool is_over() const
    {
        return has_left_ && !join_ && active_.empty() && !List<Chore>::is_listed(*this);
    }
    // Those that its operations wait for.
    std::vector<Peer*> awaited_peers() const;

    void on_notice(Peer& source, const Notice& notice);
    void on_lost(const Peer& peer) noexcept;
    bool is_void(Tag tag) const
    {
        return doom_.from != never && tag.ahead_of(next_sequence_) >=
                                          static_cast<std::int64_t>(doom_.from - next_sequence_);
    }

    // ---- For its operations.

    Post& post() const { return post_; }
    const Roster& roster() const { return *roster_; }
    std::span<const Step> steps() const { return steps_; }

    const Member& meet(Rank rank)
    {
        if (!members_[rank].has_been_greeted) [[unlikely]]
            greet(rank);
        return members_[rank];
    }

    void doom(Sequence from, int error, std::string_view cause) noexcept;
    bool is_doomed(Sequence sequence) const { return sequence >= doom_.from; }
    int error() const { return doom_.error; }
    std::string_view cause() const { return doom_.cause(); }

    // This may destroy the operation.
    void retire(Operation& operation) noexcept
    {
        active_.remove(operation);
        --active_count_;
        if (has_left_)
            post_.schedule(*this);
        if (spare_count_ == most_spare_operations)
            return delete &operation;
        spare_.push_back(operation);
        ++spare_count_;
    }

    // Acts on its doom.
    void run() override;

private:
    static constexpr Sequence never = UINT64_MAX;
    static constexpr std::size_t most_spare_operations = 8;

    void end_join();
    void add_spare();
    Sequence oldest_open() const
    {
        return active_.empty() ? next_sequence_ : active_.front()->sequence();
    }
    void acquaint(Rank rank, Peer& peer);
    void greet(Rank rank);
    void expect_digest(std::uint64_t digest);
    void tell(Rank rank, Notice notice);

    Post& post_;
    Plan plan_;
    std::function<void(Group&)> on_rest_;
    std::vector<Member> members_;
    std::vector<Rank> acquaintances_;
    std::vector<Rank> by_address_;

    std::unique_ptr<Join> join_;
    std::optional<std::uint64_t> digest_; // of the join, or of the last hello
    std::unique_ptr<Roster> roster_;
    std::vector<Step> steps_;

    Sequence next_sequence_ = 0;
    List<Operation> active_; // oldest first; owns them
    std::size_t active_count_ = 0;
    List<Operation> spare_; // owns them
    std::size_t spare_count_ = 0;

    Notice doom_{.kind = Notice::Kind::doom, .from = never};
    Sequence told_from_ = never;
    bool has_left_ = false;
};

} // namespace weft::coll
