#pragma once

#include "coll/group.h"

#include <list>
#include <unordered_map>

namespace weft::coll {

// The groups of one engine. Like the engine, it does no I/O and has no clock: its owner calls
// advance() before it attends to the ready list.
class Collectives final : private CollectiveLayer {
public:
    Collectives(Engine& engine, DataPathOps& data_path, HostId host)
        : messenger_(engine, data_path), host_(host)
    {
        engine.serve(this);
    }

    // The group is valid until it is left. Its id must be new.
    Group& join(Group::Config config);
    // Null once a group has been left and its requests have ended.
    Group* find(GroupId id) const
    {
        return last_found_ && last_found_->id() == id ? last_found_ : look_up(id);
    }

    void for_each_group(auto visit) const
    {
        for (const auto& [id, group] : groups_)
            visit(std::as_const(*group));
    }

    bool has_work() const override { return messenger_.has_callbacks() && !is_closed_; }
    // Returns whether there was any work.
    bool advance()
    {
        const bool has_any = has_work();
        if (has_any)
            messenger_.run_callbacks();
        return has_any;
    }

    // Every group has been left. Destroy this only once the engine has abandoned its peers.
    void close()
    {
        if (std::exchange(is_closed_, true))
            return;
        messenger_.engine().serve(nullptr);
        messenger_.engine().receiver().purge([](std::uint64_t) { return true; });
    }

private:
    // The receive of one control message. It removes itself from the list.
    struct ControlReceive final : Callback, CompletionHandler {
        explicit ControlReceive(Collectives& of) : owner(of) {}
        void on_outcome(const fi_cq_tagged_entry& entry, const Failure* failure) noexcept override;
        void run() override;

        Collectives& owner;
        PeerHold source;
        GroupId group = 0;
        ControlMessage message;
        bool has_arrived = false;
    };

    void on_unexpected(const Envelope& envelope) override;

    void on_lost(const Peer& peer) noexcept override
    {
        for (const auto& [id, group] : groups_)
            group->on_lost(peer);
    }

    bool expects_input() const override
    {
        return std::ranges::any_of(groups_,
                                   [](const auto& entry) { return entry.second->expects_input(); });
    }

    Group* look_up(GroupId id) const;
    void on_idle(Group& group);
    void start_next_join(Tag tag);

    Messenger messenger_;
    HostId host_;
    std::unordered_map<GroupId, std::unique_ptr<Group>> groups_;
    mutable Group* last_found_ = nullptr;
    std::list<Group*> joining_; // oldest first
    std::list<ControlReceive> control_receives_;
    bool is_closed_ = false;
};

} // namespace weft::coll
