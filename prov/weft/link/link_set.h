// The links that some endpoints share, polled and slept on as one. Every call needs their lock.
#pragma once

#include "link/shm/link.h"
#include "link/wake_socket.h"

namespace weft {

class LinkSet {
public:
    // Opens the links that the settings allow. `on_new_input` is told when another needs polling.
    LinkSet(Sink& sink, const Settings& settings, std::function<void()> on_new_input);

    Link& operator[](LinkId link) const { return *by_id_[index_of(link)]; }
    shm::ChannelSet& channels() { return shm_.channels(); }
    Poller<WatchedSocket>& control() { return control_; }
    // For the acceptors, which close it to make room for telling a peer that there is none.
    Fd& spare_descriptor() { return spare_descriptor_; }

    // For the peers that reach this address or, with none, for local ones. It is null if it cannot
    // be opened, and then those only have to wait longer.
    const WakeSocket* wake_socket_at(const std::optional<IpAddress>& ip, PortRange ports);

    // For input that is no link's, such as datagrams. Null ends that.
    void also_poll(Pollable* input);
    // Follows each change in the links' connections.
    void review();

    // Whether polling the shm channels sees all that can come.
    bool is_all_local() const { return is_all_local_; }
    std::size_t local_peers() const { return local_peers_; }
    // Polls all but the shm channels. Returns whether anything moved.
    bool poll_others()
    {
        bool has_moved = false;
        for (Pollable* input : polled_)
            has_moved |= input->poll(shares_time_);
        return has_moved;
    }

    void for_each_input(auto visit) const
    {
        for (Link* link : links_)
            visit(*link);
        if (other_input_)
            visit(*other_input_);
    }

    // Follows each serving of the control sockets. Returns when to call again at the latest.
    Instant on_timer(Instant now);
    // As Link has them.
    void park_quiet() const { std::ranges::for_each(links_, &Link::park_quiet); }
    bool has_direct_paths() const { return has_direct_paths_; } // needs no lock
    void withdraw(const LinkUser& user, std::uint64_t key, StartedAccesses started);
    void forget(const LinkUser& user);

private:
    Poller<WatchedSocket> control_;
    bool is_all_local_ = true;
    bool shares_time_ = false;
    shm::Link shm_;
    std::vector<Pollable*> polled_;
    std::size_t local_peers_ = 0;
    std::vector<std::unique_ptr<Link>> owned_;
    std::vector<Link*> links_;
    std::array<Link*, page::most_links> by_id_{};
    Pollable* other_input_ = nullptr;
    std::function<void()> on_new_input_;
    bool has_direct_paths_ = false;
    Duration keepalive_period_;
    Instant next_keepalives_ = never;
    Fd spare_descriptor_;
    std::list<WakeSocket> wake_sockets_;
};

// Takes the links that this process cannot use out of the settings, and says so unless their
// hardware is merely absent. Throws if that leaves none.
void drop_unusable_links(Settings& settings);

} // namespace weft
