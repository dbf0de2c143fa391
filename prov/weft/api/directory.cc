#include "api/directory.h"

namespace weft {
namespace {

// Whether an entry of the address vector that is about to be used for the first time asks for a
// fresh start. A host and port mean whoever listens there now.
bool is_superseded(const Contact& contact, const Name& name, fi_addr_t address)
{
    if (name.has_secret())
        return contact.state == PeerState::failed && contact.was_removed;
    return contact.has_ended() && (contact.was_removed || (contact.address != address &&
                                                           contact.address != FI_ADDR_NOTAVAIL));
}

bool is_at_rest(const Contact& contact)
{
    return (contact.has_ended() || contact.state == PeerState::unconnected) && !contact.is_wanted &&
           !List<Peer>::is_listed(contact) && contact.routes == 0 && contact.postponed == 0;
}

} // namespace

// ---- Keys

// Oldest first.
std::vector<Contact*> Directory::filed_under(PeerKey key) const
{
    std::vector<Contact*> contacts;
    auto [entry, end] = by_key_.equal_range(identity_.has_key(key) ? identity_.id() : key);
    for (; entry != end; ++entry)
        contacts.push_back(entry->second);
    std::sort(contacts.begin(), contacts.end(),
              [](const Contact* one, const Contact* other) { return one->number < other->number; });
    return contacts;
}

// The oldest that has not ended, or else the latest.
Contact* Directory::known_as(PeerKey key) const
{
    Contact* known = nullptr;
    for (Contact* contact : filed_under(key)) {
        if (!known || known->has_ended())
            known = contact;
    }
    return known;
}

Contact* Directory::find_by_id(PeerKey id) const
{
    for (Contact* contact : filed_under(id)) {
        if (contact->id == id && !contact->has_ended())
            return contact;
    }
    return nullptr;
}

void Directory::file(Contact& contact, PeerKey key)
{
    if (std::find(contact.keys.begin(), contact.keys.end(), key) != contact.keys.end())
        return;
    contact.keys.reserve(contact.keys.size() + 1);
    by_key_.emplace(key, &contact);
    contact.keys.push_back(key);
}

void Directory::unfile(Contact& contact, PeerKey key)
{
    auto entry = by_key_.equal_range(key).first;
    while (entry->second != &contact)
        ++entry;
    by_key_.erase(entry);
    std::erase(contact.keys, key);
}

// ---- Making contacts

Contact& Directory::add(std::string name)
{
    Contact& contact = contacts_.emplace_back(engine_);
    contact.name = std::move(name);
    contact.number = ++contacts_made_;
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
    if (!contact || is_superseded(*contact, *name, address)) {
        contact = &add(name->text());
        contact->is_self = identity_.has_key(key);
        file(*contact, contact->is_self ? identity_.id() : key);
    }
    contact->listed = name;
    contact->was_removed = false;
    if (contact->address == FI_ADDR_NOTAVAIL)
        set_address(*contact, address);
    routes_.grow_to(address + 1);
    ++contact->routes;
    return routes_[address] = contact;
}

Contact& Directory::admit(const Greeting& hello, std::span<const PeerKey> keys)
{
    Contact* contact = find_by_id(hello.sender);
    for (const PeerKey key : keys) {
        // One that has another id is another process, which had this host and port before.
        for (Contact* other : filed_under(key)) {
            if (!contact && !other->id && !other->is_self)
                contact = other;
        }
    }
    if (!contact)
        contact = &add(Name{.host = hello.host, .port = hello.port}.text(hello.sender));
    set_id(*contact, hello.sender);
    return *contact;
}

void Directory::set_id(Contact& contact, std::optional<PeerKey> id)
{
    // Its first key is that of the name that it was made for.
    if (contact.id && contact.id != id && contact.id != contact.keys.front())
        unfile(contact, *contact.id);
    contact.id.reset();
    if (id)
        file(contact, *id);
    contact.id = id;
}

void Directory::identify(Contact& contact, std::span<const PeerKey> keys)
{
    set_id(contact, keys.front());
    for (const PeerKey key : keys) {
        if (identity_.has_key(key)) // Another host may have the same private address.
            continue;
        // What is aimed at a process that has died must not reach another in its place.
        for (Contact* other : filed_under(key)) {
            if (other->state == PeerState::departed ||
                (other->has_ended() && other->id == contact.id))
                succeed(contact, *other);
        }
        file(contact, key);
        // An insertion in another thread either is found here, or finds a stranger and tells us.
        if (!reports_sources_ || contact.address != FI_ADDR_NOTAVAIL || known_as(key) != &contact)
            continue;
        for (const fi_addr_t address : table_.find(key)) {
            if (!find_routed(address) && address < contact.address)
                set_address(contact, address);
        }
    }
}

void Directory::succeed(Contact& successor, Contact& predecessor)
{
    if (successor.address != FI_ADDR_NOTAVAIL)
        return;
    drop_route(predecessor.address);
    set_address(successor, predecessor.address);
    if (predecessor.address != FI_ADDR_NOTAVAIL)
        set_address(predecessor, FI_ADDR_NOTAVAIL);
    predecessor.was_removed = true;
}

// ---- The address vector

void Directory::drop_route(fi_addr_t address)
{
    if (Contact* contact = find_routed(address)) {
        --contact->routes;
        routes_[address] = nullptr;
    }
}

void Directory::on_inserted(fi_addr_t address, PeerKey key)
{
    if (Contact* contact = known_as(key); contact && contact->address == FI_ADDR_NOTAVAIL)
        set_address(*contact, address);
}

void Directory::on_removed(fi_addr_t address, PeerKey key)
{
    const Contact* meant = find_routed(address) ? find_routed(address) : known_as(key);
    drop_route(address);
    for (Contact* contact : filed_under(key)) {
        if (contact->address == address)
            set_address(*contact, FI_ADDR_NOTAVAIL);
        if (contact == meant) {
            contact->was_removed = true;
            on_left();
        }
    }
}

// ---- Forgetting

bool Directory::is_in_table(const Contact& contact)
{
    return !contact.was_removed &&
           std::any_of(contact.keys.begin(), contact.keys.end(), [&](PeerKey key) {
               return known_as(key) == &contact && !table_.find(key).empty();
           });
}

void Directory::forget_leavers()
{
    const std::unordered_set<const Peer*> in_use = engine_.receiver().peers_in_use();
    leavers_ = 0;
    contacts_.remove_if([&](Contact& contact) {
        const bool is_unused = is_at_rest(contact) && !in_use.contains(&contact);
        if (!std::exchange(contact.was_unused, is_unused) || !is_unused)
            return false;
        if (is_in_table(contact)) // The entry has to keep its peer's fate for when it is used.
            return false;
        while (!contact.keys.empty())
            unfile(contact, contact.keys.back());
        strangers_ -= reports_sources_ && contact.address == FI_ADDR_NOTAVAIL ? 1 : 0;
        return true;
    });
}

} // namespace weft
