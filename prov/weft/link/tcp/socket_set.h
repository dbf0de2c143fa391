// The TCP link: all the connections of a poll set.
//
// A few that are in use are "hot": they are read directly, and kept out of the epoll set, which
// would cost a system call for each message and a callback for each packet.
#pragma once

#include "link/link.h"

namespace weft::tcp {

struct Reviewed;

class SocketSet final : public Link {
public:
    static constexpr std::size_t staging_size = 64_KiB;

    // What the set needs of a connection.
    class Member : public Connection, public ListHook<Reviewed> {
    public:
        // Returns whether anything came.
        virtual bool receive() = 0;
        // Puts its sockets into the epoll set or, if it is hot, takes them out.
        virtual void watch() = 0;
        // For the progress thread, as the set is asked to. It may destroy the connection. Reviews
        // in between those that `is_periodic` marks come only by hurry().
        virtual void review(Instant now, bool is_periodic) = 0;

    protected:
        Member(SocketSet& set, Peer& peer, bool is_local);
        ~Member() override;

        SocketSet& set() const { return static_cast<SocketSet&>(link()); }
        bool is_hot() const { return is_hot_; }

    private:
        friend SocketSet;

        bool is_hot_ = false;
        std::uint16_t idle_polls_ = 0;
    };

    SocketSet(const LinkType& type, const LinkContext& context);

    // With `shares_time`, quiet peers are asked less often.
    bool poll(bool shares_time) override;
    // While this is on, no connection is hot.
    void set_may_block(bool may_block) override;
    void park_quiet() override;
    int fd() const override { return cold_.fd(); }

    // ---- For its members.

    Poller<Connection>& cold() { return cold_; }
    std::byte* staging() const { return staging_.get(); }
    std::uint64_t polls() const { return polls_; }

    // Before the first of the next two.
    void prepare_reviews();
    // It gets one review, within a fifth of a second or at once.
    void ask_for_review(Member& member) noexcept
    {
        if (!reviewed_.is_listed(member))
            schedule(member);
    }
    void hurry(Member& member) noexcept;
    static void cancel_review(Member& member) { List<Member, Reviewed>::exclude(member); }

private:
    std::unique_ptr<Connection> connect(ConnectParams params) override;

    bool cold_are_due(bool shares_time);
    void warm(Member& member);
    void cool(Member& member);
    void schedule(Member& member) noexcept;
    void set_timer(Instant when) noexcept;
    void review_all();

    bool may_block_ = false;
    std::vector<Member*> hot_;
    std::uint64_t polls_ = 0;
    Instant cold_polled_at_;
    unsigned looks_in_vain_ = 0; // at the cold ones, in a row
    Poller<Connection> cold_;
    std::unique_ptr<std::byte[]> staging_;
    List<Member, Reviewed> reviewed_;
    List<Member, Reviewed> due_; // of the round that is under way
    std::optional<WatchedSocket> timer_;
    Instant next_periodic_ = never;
};

// In socket.cc.
std::unique_ptr<Connection> make_socket(SocketSet& set, ConnectParams& params);

} // namespace weft::tcp
