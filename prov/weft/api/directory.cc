#include "api/directory.h"

namespace weft {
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
    // A host and port that are inserted anew mean whoever listens there now.
    if (!contact || (contact->was_removed && contact->has_ended() && !name->has_secret())) {
        contact = &add(name->text());
        contact->is_self = identity_.has_key(key);
        by_key_[contact->is_self ? identity_.id() : key] = contact;
    }
    contact->listed = name;
    contact->was_removed = false;
    if (contact->address == FI_ADDR_NOTAVAIL)
        set_address(*contact, address);
    routes_.grow_to(address + 1);
    return routes_[address] = contact;
}

Contact& Directory::admit(const Greeting& hello, std::span<const PeerKey> keys)
{
    Contact* contact = known_as(hello.sender);
    for (const PeerKey key : keys) {
        // One that has an id already is another process, which had this host and port before.
        if (Contact* other = known_as(key); !contact && other && !other->id && !other->is_self)
            contact = other;
    }
    if (!contact)
        contact = &add(Name{.host = hello.host, .port = hello.port}.text(hello.sender));
    identify(*contact, keys);
    return *contact;
}

void Directory::identify(Contact& contact, std::span<const PeerKey> keys)
{
    contact.id = keys.front();
    for (const PeerKey key : keys) {
        Contact*& holder = by_key_[key];
        if (holder && holder != &contact && holder->has_ended()) {
            drop_route(holder->address);
            holder = nullptr;
        }
        if (!holder)
            holder = &contact;
        // An insertion in another thread either is found here, or finds a stranger and tells us.
        if (reports_sources_ && holder == &contact && contact.address == FI_ADDR_NOTAVAIL)
            set_address(contact, table_.find(key));
    }
}

void Directory::drop_route(fi_addr_t address)
{
    if (find_routed(address))
        routes_[address] = nullptr;
}

void Directory::on_inserted(fi_addr_t address, PeerKey key)
{
    if (Contact* contact = known_as(key); contact && contact->address == FI_ADDR_NOTAVAIL)
        set_address(*contact, address);
}

void Directory::on_removed(fi_addr_t address, PeerKey key)
{
    drop_route(address);
    if (Contact* contact = known_as(key)) {
        contact->was_removed = true;
        if (contact->address == address)
            set_address(*contact, FI_ADDR_NOTAVAIL);
    }
}

} // namespace weft
