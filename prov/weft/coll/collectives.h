#pragma once

#include "coll/group.h"

#include <list>
#include <unordered_map>

namespace weft::coll {

// The groups of one engine. Like that, it does no I/O and has no clock: its owner calls advance()
// before it attends to the ready list.
class Collectives final : private CollectiveLayer {
public:
    Collectives(Engine& engine, Carrier& carrier, HostId host);

    // The group is valid until it is left. Its id must be new.
    Group& join(Group::Plan plan);
    // Null for one that has been left and has come to rest.
    Group* find(GroupId id) const
    {
        return last_found_ && last_found_->id() == id ? last_found_ : look_up(id);
    }

    bool has_work() const override { return post_.has_chores() && !is_closed_; }
    // Returns whether there was any.
    bool advance()
    {
        const bool has_any = has_work();
        if (has_any)
            post_.run_chores();
        return has_any;
    }

    // Every group has been left. Destroy this only once the engine has abandoned its peers.
    void close();

private:
    // A notice on its way in.
    class Letter final : public Chore, public CompletionHandler {
    public:
        Letter(Collectives& owner, const Envelope& envelope);
        void on_outcome(const fi_cq_tagged_entry& entry, const Failure* failure) noexcept override;
        void run() override;

        Notice notice;

    private:
        Collectives& owner_;
        PeerHold source_;
        GroupId group_;
        bool is_whole_ = false;
    };

    void on_unexpected(const Envelope& envelope) override;
    void on_lost(const Peer& peer) noexcept override;
    bool expects_input() const override;

    Group* look_up(GroupId id) const;
    void on_rest(Group& group);
    void start_next_join(Tag tag);

    Post post_;
    HostId host_;
    std::unordered_map<GroupId, std::unique_ptr<Group>> groups_;
    mutable Group* last_found_ = nullptr;
    std::list<Group*> joining_; // oldest first
    std::list<Letter> letters_;
    bool is_closed_ = false;
};

} // namespace weft::coll
