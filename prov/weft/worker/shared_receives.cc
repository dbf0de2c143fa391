#include "worker/shared_receives.h"
#include "base/log.h"

namespace weft {

// A receive that is still posted may own a ContextWrapper.
SharedReceives::~SharedReceives()
{
    try {
        engine_.close();
    } catch (const std::exception& error) {
        log::warn(error.what());
    }
}

void SharedReceives::add(const Member& member)
{
    if (member.table && std::ranges::any_of(members_, [&](const Member& other) {
            return other.table && other.table != member.table;
        }))
        throw Error(FI_EINVAL, "the endpoints of a shared receive context need one address vector");
    poll_sets_.reserve();
    members_.push_back(member);
    poll_sets_.add(member.data_path->poll_set());
    member.data_path->engine().receiver().share_queue_of(receiver_, member.added_flags);
    choose_queue();
    for (auto& [address, origin] : origins_)
        introduce(member, address, origin);
}

void SharedReceives::remove(DataPath& data_path)
{
    if (std::erase_if(members_, [&](const Member& one) { return one.data_path == &data_path; }) ==
        0)
        return;
    poll_sets_.remove(data_path.poll_set());
    choose_queue();
    data_path.cancel_receives();
    data_path.engine().receiver().stop_sharing();
    for (PeerConnection& peer : data_path.peer_table().peers())
        data_path.engine().receiver().set_origin(peer, *peer.head);
}

// For what belongs to no message: a cancelled receive, or a peek that finds nothing.
void SharedReceives::choose_queue()
{
    const Member first = members_.empty() ? Member{} : members_.front();
    engine_.report_to(nullptr, first.queue, first.counter_set);
    receiver_.share_queue_of(receiver_, first.added_flags);
}

void SharedReceives::introduce(const Member& member, fi_addr_t address, Peer& origin)
{
    PeerTable& peer_table = member.data_path->peer_table();
    PeerConnection* peer = member.table ? peer_table.find(address) : nullptr;
    if (!peer)
        return;
    peer_table.set_origin(*peer, origin);
    if (peer->fails_receives) {
        origin.fails_receives = true;
        origin.name = peer->name;
        origin.error = peer->error;
        origin.cause = peer->cause;
    }
}

const Peer* SharedReceives::origin_at(fi_addr_t address)
{
    // A peer that is in the vector twice has one origin, by the address that the first knows.
    bool is_first = true;
    for (const Member& member : members_) {
        if (!member.table)
            continue;
        PeerTable& peer_table = member.data_path->peer_table();
        const PeerConnection* peer = peer_table.find(peer_table.index_of(address));
        if (!peer)
            return nullptr;
        if (std::exchange(is_first, false))
            address = peer->address;
    }

    Peer& origin =
        origins_.try_emplace(address, engine_.outbox_blocks(), engine_.no_link()).first->second;
    origin.address = address;
    origin.fails_receives = false;
    for (const Member& member : members_)
        introduce(member, address, origin);
    return &origin;
}

void SharedReceives::send_answers()
{
    for (PollSet* set : poll_sets_.items())
        set->send_answers();
}

} // namespace weft
