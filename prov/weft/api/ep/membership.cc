#include "api/ep/membership.h"

#include <algorithm>

#include "api/av/address_set.h"
#include "base/os/backoff.h"
#include "coll/collectives.h"

namespace weft {
namespace {

coll::GroupId new_group_id()
{
    // One for the process, so that another endpoint's group is refused.
    static constinit std::atomic<std::uint64_t> last{0};
    const std::uint64_t id = ++last;
    if (id > UINT32_MAX)
        throw Error(FI_ENOSPC, "a process can join at most ", UINT32_MAX, " groups");
    return static_cast<coll::GroupId>(id);
}

// Empty if the endpoint is no member. Members may know each other by different addresses and by
// different forms of name, but a port is in all of those. One that has no port is known by its id.
std::optional<coll::Group::Config> config_for(const AddressSet& set, const Identity& identity)
{
    coll::Group::Config config{
        set.addresses(), coll::most_members, 0, static_cast<std::uint64_t>(identity.id()), 0, {}};
    if (config.addresses.size() > coll::most_members)
        throw Error(FI_EMSGSIZE, "a group has at most ", coll::most_members, " members");

    if (set.key().size() == sizeof(std::uint32_t))
        config.shown_key = load<std::uint32_t>(set.key().data());
    for (const char letter : set.key())
        config.fingerprint =
            coll::mix(config.fingerprint, 1 << 16 | static_cast<unsigned char>(letter));
    std::vector<PeerKey> keys;
    for (const fi_addr_t address : config.addresses) {
        const std::optional<Name> name = set.table().lookup(address);
        if (!name)
            throw Error(FI_EINVAL, "the set's address ", address, " has left the vector");
        const bool is_self = identity.has_key(name->key());
        if (is_self)
            config.self = static_cast<coll::Rank>(keys.size());
        keys.push_back(is_self ? identity.id() : name->key());
        config.fingerprint =
            coll::mix(config.fingerprint,
                      name->port != 0 ? name->port : static_cast<std::uint64_t>(keys.back()));
    }

    std::ranges::sort(keys);
    if (std::ranges::adjacent_find(keys) != keys.end())
        throw Error(FI_EINVAL, "an endpoint is in the set under two addresses");
    return config.self == coll::most_members ? std::nullopt : std::optional{std::move(config)};
}

// An endpoint's place in a group.
class Membership : public Object<Membership, fid_mc> {
public:
    Membership(Endpoint& endpoint, EventQueue& events, void* context)
        : Object(FI_CLASS_MC, context), endpoint_(endpoint), events_(events)
    {
        fi_addr = FI_ADDR_NOTAVAIL;
    }

    void prepare_to_close()
    {
        if (fi_addr != FI_ADDR_NOTAVAIL)
            wait_for_operations();
        events_.forget(&fid);
    }

private:
    // They fail, but not before their members have let go of the application's buffers.
    void wait_for_operations()
    {
        DataPath& data_path = endpoint_->data_path();

        const auto id = static_cast<coll::GroupId>(fi_addr);
        for (StallTimeout stall{data_path.timeout()};; stall.pause()) {
            const ProgressLock::Guest guest{endpoint_->lock()};
            if (coll::Group* group = data_path.collectives()->find(id))
                group->leave();
            data_path.poll_set().progress();
            data_path.poll_set().alarm().set();

            const coll::Group* group = data_path.collectives()->find(id);
            if (!group || !group->has_requests())
                return;
            const std::vector<Peer*> awaited = group->awaited_peers();
            StreamPosition moved = 0;
            for (const Peer* peer : awaited)
                moved += peer->bytes_moved();
            if (!stall.has_expired(moved))
                continue;
            for (Peer* peer : awaited) {
                data_path.declare_dead(PeerConnection::of(*peer), FI_ETIMEDOUT,
                                       concat("closing a group gives up on it after ",
                                              data_path.timeout(), " (FI_WEFT_TIMEOUT)"));
            }
        }
    }

    Use<Endpoint> endpoint_;
    EventQueue& events_;
};

} // namespace

int join_group(Endpoint& endpoint, const Identity& identity, AddressVector& addresses,
               EventQueue& events, const fi_collective_addr& address, fid_mc** handle,
               void* context)
{
    const AddressSet& set = AddressSet::checked_cast(address.set, "address vector set");
    if (&set.table() != &addresses.table())
        throw Error(FI_EINVAL, "the set is not of the endpoint's address vector");
    std::optional<coll::Group::Config> config = config_for(set, identity);

    auto made = std::make_unique<Membership>(endpoint, events, context);
    const fi_eq_entry entry{&made->fid, context, 0};
    if (!config) {
        // In some programs every member of a parent group calls, whether it is in the new one or
        // not.
        if (address.coll_addr == FI_ADDR_NOTAVAIL || address.coll_addr == set.own_address())
            throw Error(FI_EINVAL,
                        "the endpoint is not in the set; insert its own name in the vector too");
        events.post(FI_JOIN_COMPLETE, entry);
        *handle = made.release();
        return 0;
    }

    made->fi_addr = config->id = new_group_id();
    config->on_joined = [&events, entry](const Failure* failure) {
        if (!failure)
            events.post(FI_JOIN_COMPLETE, entry);
        else
            events.fail(entry, failure->code, failure->text, {}, failure->details);
    };
    const ProgressLock::Guest guest{endpoint.lock()};
    endpoint.data_path().make_collectives().join(std::move(*config));
    *handle = made.release();
    // The application may do nothing but wait on its event queue.
    endpoint.data_path().request_service();
    return 0;
}

} // namespace weft
