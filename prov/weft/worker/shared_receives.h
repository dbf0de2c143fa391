// The receives of a shared context, and the workers that they serve.
#pragma once

#include "base/guarded_set.h"
#include "base/os/progress_lock.h"
#include "worker/data_path.h"

namespace weft {

// Every call but lock() needs that lock, which the workers share.
class SharedReceives {
public:
    struct Member {
        DataPath* data_path;
        const AddressTable* table; // null for a connected endpoint
        // How the receives end that it fills.
        Completions* queue;
        CounterSet counter_set;
        std::uint64_t added_flags;
    };

    explicit SharedReceives(std::shared_ptr<ProgressLock> lock) : lock_(std::move(lock)) {}
    ~SharedReceives();

    const std::shared_ptr<ProgressLock>& lock() const { return lock_; }
    Receiver& receiver() { return receiver_; }
    bool has_members() const { return !members_.empty(); }

    void add(const Member& member);
    void remove(DataPath& data_path);

    // What a receive names that is directed at the address. Null if no such address exists.
    const Peer* origin_at(fi_addr_t address);
    // Follows a call into the receiver.
    void send_answers();

private:
    // Each member knows the peer by a PeerConnection of its own, which is given this one origin.
    static void introduce(const Member& member, fi_addr_t address, Peer& origin);
    void choose_queue();

    std::shared_ptr<ProgressLock> lock_;
    std::vector<Member> members_;
    CountedSet<PollSet> poll_sets_; // of those
    // For a receiver, and peers, that are never connected.
    ReadyList ready_list_;
    Engine engine_{ready_list_, 0, load<std::uint64_t>(make_secret().data())};
    Receiver& receiver_ = engine_.receiver();
    std::unordered_map<fi_addr_t, Peer> origins_;
};

} // namespace weft
