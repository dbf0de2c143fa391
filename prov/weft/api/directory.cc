#include "api/directory.h"

namespace weft {
namespace {

// Every key by which an address vector might know the sender, its id first.
std::vector<PeerKey> keys_of(const Greeting& hello, std::optional<IpAddress> origin, bool is_local)
{
    std::vector<PeerKey> keys{hello.sender};
    if (!(hello.flags & Greeting::sender_is_open))
        return keys;
    std::vector<IpAddress> addresses = hello.host.addresses();
    if (origin)
        addresses.push_back(*origin);
    if (is_local)
        addresses.insert(addresses.end(),
                         {IpAddress::loopback(AF_INET), IpAddress::loopback(AF_INET6)});
    for (const IpAddress& address : addresses) {
        if (is_local || !address.is_loopback())
            keys.push_back(key_of({address, hello.port}));
    }
    return keys;
}

} // namespace

Contact* Directory::known_as(PeerKey key) const
{
    const auto found = by_key_.find(identity_.has_key(key) ? identity_.id() : key);
    return found == by_key_.end() ? nullptr : found->second;
}

Contact& Directory::add(std::string name)
{
    Contact& contact = contacts_.emplace_back(engine_);
    contact.name = std::move(name);
    strangers_ += reports_sources_ ? 1 : 0;
    return contact;
}

void Directory::set_address(Contact& contact, fi_addr_t address)
{
    if (reports_sources_) {
        strangers_ += address == FI_ADDR_NOTAVAIL ? 1 : 0;
        strangers_ -= contact.address == FI_ADDR_NOTAVAIL ? 1 : 0;
        contact.reported_as = address;
    }
    contact.address = address;
}

Contact* Directory::resolve(fi_addr_t address)
{
    const std::optional<Name> name = table_.lookup(address);
    if (!name)
        return nullptr;
    const PeerKey key = name->key();
    Contact* contact = known_as(key);
    if (!contact) {
        contact = &add(name->text());
        contact->is_self = identity_.has_key(key);
        by_key_[contact->is_self ? identity_.id() : key] = contact;
    }
    contact->listed = name;
    if (contact->address == FI_ADDR_NOTAVAIL)
        set_address(*contact, address);
    routes_.grow_to(address + 1);
    return routes_[address] = contact;
}

Contact& Directory::admit(const Greeting& hello, std::optional<IpAddress> origin, bool is_local)
{
    const std::vector<PeerKey> keys = keys_of(hello, origin, is_local);
    Contact* contact = known_as(hello.sender);
    for (const PeerKey key : keys) {
        // One that has an id already is another process, which had this host and port before.
        if (Contact* other = known_as(key); !contact && other && !other->id && !other->is_self)
            contact = other;
    }
    if (!contact) {
        const Name place{.host = hello.host, .port = hello.port};
        contact = &add(place.text(hello.sender));
    }

    contact->id = hello.sender;
    for (const PeerKey key : keys) {
        Contact*& holder = by_key_[key];
        if (!holder || holder->has_ended())
            holder = contact;
        // An insertion in another thread either is found here, or finds a stranger and tells us.
        if (reports_sources_ && holder == contact && contact->address == FI_ADDR_NOTAVAIL)
            set_address(*contact, table_.find(key));
    }
    return *contact;
}

void Directory::identify(Contact& contact, PeerKey id)
{
    contact.id = id;
    by_key_.emplace(id, &contact);
}

void Directory::on_inserted(fi_addr_t address, PeerKey key)
{
    if (Contact* contact = known_as(key); contact && contact->address == FI_ADDR_NOTAVAIL)
        set_address(*contact, address);
}

void Directory::on_removed(fi_addr_t address, PeerKey key)
{
    if (address < routes_.size() && routes_[address])
        routes_[address] = nullptr;
    Contact* contact = known_as(key);
    if (!contact)
        return;
    if (contact->address == address)
        set_address(*contact, FI_ADDR_NOTAVAIL);
    // If this host and port are inserted again, they mean whoever listens there then.
    if (contact->has_ended() && contact->id != key)
        by_key_.erase(key);
}

} // namespace weft
