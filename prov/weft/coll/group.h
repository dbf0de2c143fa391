// One member's view of a group, from its join until it has left.
//
// Before a member first sends to another or waits for it, it says hello. A member that cannot go on
// revokes the group: it tells every member that it has exchanged a hello with, and they tell
// theirs. So the news follows every chain of waiting.
#pragma once

#include "coll/args.h"
#include "coll/join.h"

namespace weft::coll {

struct ControlMessage {
    enum class Kind : std::uint32_t {
        hello,
        revoke,        // the collectives from `from` on fail
        unknown_group, // answers a hello to a group that has been closed
    };

    std::string_view reason() const
    {
        return {text.data(), std::min<std::size_t>(text_size, text.size())};
    }
    // `group` is the receiver's id.
    void send(const Messenger& messenger, Peer& peer, GroupId group)
    {
        const iovec piece{this, offsetof(ControlMessage, text) + reason().size()};
        if (!peer.has_ended())
            messenger.send(peer, {group, 0, Tag::control_channel}, view_of(piece), 0, nullptr);
    }

    Kind kind{};
    GroupId senders_group = 0;
    Rank sender = 0;
    Rank receiver = 0;
    std::uint64_t digest = 0; // of the sender's join, so that joins which were mixed up are noticed
    Sequence from = 0;
    std::int32_t error = 0;
    Rank culprit = no_rank;
    std::uint32_t text_size = 0;
    std::array<char, credit_free_max - 44> text{};
};

static_assert(sizeof(ControlMessage) == credit_free_max);

class Group;

// What a group and the stages of a collective know of its Request.
struct RequestBase : ListHook<> {
    explicit RequestBase(Group& of) : ListHook{}, group(of) {}
    virtual ~RequestBase() = default;

    virtual void on_agreement_end() = 0;
    virtual void on_schedule_end() = 0;
    virtual void add_awaited(std::vector<Peer*>& peers) const = 0;

    Group& group;
    Args args;
    Sequence sequence = 0;
};

class Group final : public Callback {
public:
    struct Config {
        std::vector<fi_addr_t> addresses; // by rank
        Rank self;
        GroupId id;
        std::uint64_t endpoint;    // tells this member from any other
        std::uint64_t fingerprint; // the same at every member
        // It gets null for a success. It is called under the progress lock, unless the group has
        // been left.
        std::function<void(const Failure* failure)> on_joined;
        std::int64_t shown_key = -1; // as page::Collective has it
    };

    struct Member {
        PeerHold peer; // once either has said hello
        GroupId id = 0;
        bool is_hello_sent = false;
        bool is_hello_received = false;
        bool has_revoked = false; // so its death is no news
    };

    // `on_idle` is called after the join, and whenever a group that has been left may be over.
    Group(Messenger& messenger, Config config, HostId host, std::function<void(Group&)> on_idle);
    ~Group();

    GroupId id() const { return config_.id; }
    Rank size() const { return static_cast<Rank>(members_.size()); }
    Rank self() const { return config_.self; }
    // Empty for an address that is no member's.
    std::optional<Rank> rank_of(fi_addr_t address) const;

    // Null once the join has ended.
    Join* join() const { return join_.get(); }
    Tag join_tag() const { return Tag::of_join(config_.fingerprint); }

    // Starts a Request whose blank Args `describe` fills in, or throws. Returns 0, -FI_EAGAIN, or
    // -FI_EOPBADSTATE if the group has not been joined.
    template <class Request>
    [[gnu::always_inline]] int start(auto describe)
    {
        if (!topology_)
            return -FI_EOPBADSTATE;
        if (active_count_ == most_requests)
            return -FI_EAGAIN;

        if (spare_.empty()) [[unlikely]]
            keep_spare(*new Request{*this});
        auto& request = static_cast<Request&>(*spare_.back());
        std::destroy_at(&request.args);
        describe(*new (&request.args) Args);
        request.sequence = next_sequence_;
        request.start();
        spare_.remove(request);
        --spare_count_;
        active_.push_back(request);
        ++active_count_;
        ++next_sequence_;
        return 0;
    }
    // What is in flight fails at every member, and so does what they start later.
    void leave();
    bool has_requests() const { return !active_.empty(); }
    bool expects_input() const { return has_requests() || (join_ && !has_left_); }
    bool is_over() const
    {
        return has_left_ && !join_ && active_.empty() && !List<Callback>::is_listed(*this);
    }
    // The peers that its requests wait for.
    std::vector<Peer*> awaited_peers() const;
    // For weft_stat, while it expects input.
    page::Collective oldest_operation() const
    {
        return {config_.fingerprint,
                has_requests() ? active_.first().args.coll : page::Collective::join, size(),
                config_.shown_key};
    }

    void on_control(Peer& source, const ControlMessage& message);
    void on_lost(const Peer& peer) noexcept;
    bool is_revoked(Tag tag) const
    {
        return revoke_.from != never &&
               tag.ahead_of(next_sequence_) >=
                   static_cast<std::int64_t>(revoke_.from - next_sequence_);
    }

    // ---- For its requests.

    Messenger& messenger() const { return messenger_; }
    const Topology& topology() const { return *topology_; }

    const Member& connect(Rank rank)
    {
        if (!members_[rank].is_hello_sent) [[unlikely]]
            send_hello(rank);
        return members_[rank];
    }

    // Fails the collectives from `from` on, at every member.
    void revoke(Sequence from, int error, Rank culprit, std::string_view reason) noexcept;
    void revoke(Sequence from, const std::exception& error) noexcept
    {
        revoke(from, code_of(error), self(), error.what());
    }
    bool is_revoked(Sequence sequence) const { return sequence >= revoke_.from; }
    // What a revoked collective fails with.
    Failure revocation() const;

    // This may destroy the request.
    [[gnu::always_inline]] void retire(RequestBase& request) noexcept
    {
        active_.remove(request);
        --active_count_;
        if (has_left_)
            messenger_.defer(*this);
        if (spare_count_ == most_spare_requests)
            return delete &request;
        keep_spare(request);
    }

private:
    static constexpr Sequence never = UINT64_MAX;
    static constexpr std::size_t most_requests = 1024;
    static constexpr std::size_t most_spare_requests = 8;

    // Spreads a revocation.
    void run() override;
    void end_join();
    void keep_spare(RequestBase& request)
    {
        spare_.push_back(request);
        ++spare_count_;
    }
    Sequence oldest_open() const
    {
        return active_.empty() ? next_sequence_ : active_.first().sequence;
    }
    void add_connected(Rank rank, Peer& peer);
    void send_hello(Rank rank);
    void send(Rank rank, ControlMessage message);
    void check_digest(std::uint64_t digest);
    Failure failure_of(int error, Rank culprit, std::string_view verb,
                       std::string_view reason) const;

    Messenger& messenger_;
    Config config_;
    std::function<void(Group&)> on_idle_;
    std::vector<Member> members_;
    std::vector<Rank> connected_ranks_; // the members that have a peer
    std::vector<Rank> by_address_;

    std::unique_ptr<Join> join_;
    std::optional<std::uint64_t> digest_; // of the join, or of the last hello
    std::unique_ptr<Topology> topology_;

    Sequence next_sequence_ = 0;
    List<RequestBase> active_; // oldest first; owns them
    std::size_t active_count_ = 0;
    List<RequestBase> spare_; // owns them
    std::size_t spare_count_ = 0;

    ControlMessage revoke_{.kind = ControlMessage::Kind::revoke, .from = never};
    Sequence spread_from_ = never;
    bool has_left_ = false;
};

} // namespace weft::coll
