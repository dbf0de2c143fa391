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
           !List<Peer>::is_listed(contact) && contact.routes == 0 && contact.holds == 0 &&
           !contact.is_sole;
}

// Of the endpoint's contacts, the latest that matches. Null if none does.
Contact* find_context(Contact& head, auto matches)
{
    const auto found = std::find_if(head.other_contexts.rbegin(), head.other_contexts.rend(),
                                    [&](const Contact* contact) { return matches(*contact); });
    if (found != head.other_contexts.rend())
        return *found;
    return matches(head) ? &head : nullptr;
}

void for_each_context(Contact& head, auto visit)
{
    visit(head);
    for (Contact* contact : head.other_contexts)
        visit(*contact);
}

// As any of its contexts has given it.
std::optional<PeerKey> id_of(Contact& head)
{
    const Contact* known =
        find_context(head, [](const Contact& one) { return one.id.has_value(); });
    return known ? known->id : std::nullopt;
}

} // namespace

// ---- Keys

// Oldest first.
std::vector<Contact*> Directory::filed_under(PeerKey key) const
{
    std::vector<Contact*> contacts;
    for (auto [entry, end] = by_key_.equal_range(as_filed(key)); entry != end; ++entry)
        contacts.push_back(entry->second);
    std::sort(contacts.begin(), contacts.end(),
              [](const Contact* one, const Contact* other) { return one->number < other->number; });
    return contacts;
}

// The oldest that has not ended, or else the latest.
Contact* Directory::known_as(PeerKey key) const
{
    const auto rank = [](const Contact* contact) {
        return contact->has_ended() ? contact->number : UINT64_MAX - contact->number;
    };
    Contact* known = nullptr;
    for (auto [entry, end] = by_key_.equal_range(as_filed(key)); entry != end; ++entry) {
        if (!known || rank(entry->second) > rank(known))
            known = entry->second;
    }
    return known;
}

Contact* Directory::find_by_id(PeerKey id, ContextId context) const
{
    const auto matches = [&](const Contact& contact) {
        return contact.id == id && contact.context == context && !contact.has_ended();
    };
    for (Contact* head : filed_under(id)) {
        if (Contact* contact = find_context(*head, matches))
            return contact;
    }
    return nullptr;
}

std::uint64_t Directory::latest_ended(PeerKey id, ContextId context) const
{
    std::uint64_t latest = 0;
    for (Contact* head : filed_under(id)) {
        for_each_context(*head, [&](const Contact& contact) {
            if (contact.id == id && contact.context == context && contact.has_ended())
                latest = std::max<std::uint64_t>(latest, contact.number);
        });
    }
    return latest;
}

Contact* Directory::find_by_keys(std::span<const PeerKey> keys) const
{
    for (const PeerKey key : keys) {
        // Another host may have the same private address.
        Contact* contact = key == keys.front() || !identity_.has_key(key) ? known_as(key) : nullptr;
        if (contact)
            return contact;
    }
    return nullptr;
}

bool Directory::contradicts(const Contact& contact, PeerKey id)
{
    return find_context(*contact.head, [&](const Contact& other) {
        return &other != &contact && other.id && other.id != id;
    });
}

void Directory::file(Contact& head, PeerKey key)
{
    if (std::find(head.keys.begin(), head.keys.end(), key) != head.keys.end())
        return;
    head.keys.reserve(head.keys.size() + 1);
    by_key_.emplace(key, &head);
    head.keys.push_back(key);
}

void Directory::unfile(Contact& head, PeerKey key)
{
    auto entry = by_key_.equal_range(key).first;
    while (entry->second != &head)
        ++entry;
    by_key_.erase(entry);
    std::erase(head.keys, key);
}

// ---- Making contacts

Contact& Directory::add(std::string name)
{
    Contact& contact = contacts_.emplace_back(engine_);
    contact.name = std::move(name);
    contact.number = ++contacts_made_;
    return contact;
}

Contact& Directory::add_head(std::string name, PeerKey key)
{
    Contact& head = add(std::move(name));
    strangers_ += reports_sources_ ? 1 : 0;
    head.is_self = identity_.has_key(key) && identity_.context() == 0;
    file(head, as_filed(key));
    return head;
}

Contact& Directory::add_context(Contact& head, ContextId context)
{
    head.other_contexts.reserve(head.other_contexts.size() + 1);
    Contact& contact = add(concat(head.name, context & transmits_only ? ", transmit" : ",",
                                  " context ", context & ~transmits_only));
    contact.head = &head;
    contact.context = context;
    contact.is_self = head.keys.front() == identity_.id() && context == identity_.context();
    contact.origin = head.origin;
    contact.address = head.address;
    contact.reported_as = head.reported_as;
    head.other_contexts.push_back(&contact);
    contact.raw_address = head.raw_address;
    return contact;
}

Contact& Directory::add_sole()
{
    sole_ = &add("not yet known");
    sole_->is_sole = true;
    routes_.add(0, *sole_);
    ++sole_->routes;
    return *sole_;
}

void Directory::name_sole(const Name& name)
{
    sole_->name = name.text();
    sole_->listed = name;
}

Contact* Directory::resolve(fi_addr_t address)
{
    keep_up();
    const std::size_t context = routes_.context_of(address);
    Contact* head = find_routed(routes_.index_of(address));
    if (!head && context < most_contexts)
        head = resolve_head(routes_.index_of(address));
    if (!head || context == 0 || context >= most_contexts)
        return context == 0 ? head : nullptr;

    Contact* contact =
        find_context(*head, [&](const Contact& other) { return other.context == context; });
    if (!contact) {
        contact = &add_context(*head, context);
        if (head->has_ended())
            engine_.end_like(*contact, *head);
    }
    contact->listed = head->listed;
    routes_.add(address, *contact);
    return contact;
}

Contact* Directory::resolve_head(fi_addr_t index)
{
    const std::optional<Name> name = table_.lookup(index);
    if (!name)
        return nullptr;
    Contact* head = known_as(name->key());
    if (!head || is_superseded(*head, *name, index))
        head = &add_head(name->text(), name->key());
    head->listed = name;
    head->was_removed = false;
    set_raw_address(*head, *name);
    if (head->address == FI_ADDR_NOTAVAIL)
        set_address(*head, index);
    routes_.add(index, *head);
    ++head->routes;
    return head;
}

Contact& Directory::head_for(const Greeting& hello, std::span<const PeerKey> keys)
{
    for (Contact* head : filed_under(hello.sender)) {
        if (id_of(*head) == hello.sender && !head->has_ended())
            return *head;
    }
    for (const PeerKey key : keys) {
        // One that has another id is another process, which had this host and port before.
        for (Contact* head : filed_under(key)) {
            if (!id_of(*head) && identity_.has_key(key) == (hello.sender == identity_.id()))
                return *head;
        }
    }
    return add_head(Name{.host = hello.host, .port = hello.port}.text(hello.sender), hello.sender);
}

Contact& Directory::admit(const Greeting& hello, std::span<const PeerKey> keys)
{
    Contact* contact = sole_ ? sole_ : find_by_id(hello.sender, hello.sender_context);
    if (!contact) {
        Contact& head = head_for(hello, keys);
        contact = find_context(head, [&](const Contact& other) {
            return other.context == hello.sender_context && !other.has_ended();
        });
        if (!contact && hello.sender_context == 0) {
            contact = &head;
        } else if (!contact) {
            drop_route(head.address); // It may lead to one that has ended.
            contact = &add_context(head, hello.sender_context);
        }
    }
    set_id(*contact, hello.sender);
    return *contact;
}

Contact& Directory::add_stranger(const Name& name, std::span<const PeerKey> keys)
{
    Contact& head = add_head(name.text(), keys.front());
    on_left(); // It will never say goodbye.
    set_raw_address(head, name);
    for (const PeerKey key : keys) {
        if (!identity_.has_key(key))
            file(head, key);
        look_for_address(head, key);
    }
    return head;
}

void Directory::set_id(Contact& contact, std::optional<PeerKey> id)
{
    Contact& head = *contact.head;
    const std::optional<PeerKey> old = std::exchange(contact.id, std::nullopt);
    // Its first key is that of the name that it was made for.
    if (old && old != id && old != head.keys.front() && old != id_of(head))
        unfile(head, *old);
    if (id)
        file(head, *id);
    contact.id = id;
}

void Directory::identify(Contact& contact, const Greeting& greeting, std::span<const PeerKey> keys)
{
    set_id(contact, keys.front());
    Contact& head = *contact.head;
    if (!head.listed)
        set_raw_address(head, name_of_sender(greeting));
    for (const PeerKey key : keys) {
        // Another host may have the same private address.
        if (!identity_.has_key(key)) {
            // What is aimed at a process that has died must not reach another in its place.
            for (Contact* other : filed_under(key)) {
                if (other != &head && (other->state == PeerState::departed ||
                                       (other->has_ended() && id_of(*other) == contact.id)))
                    succeed(head, *other);
            }
            file(head, key);
        }
        look_for_address(head, key);
    }
}

void Directory::succeed(Contact& successor, Contact& predecessor)
{
    if (successor.address != FI_ADDR_NOTAVAIL)
        return;
    drop_route(predecessor.address);
    set_address(successor, predecessor.address);
    set_address(predecessor, FI_ADDR_NOTAVAIL);
    predecessor.was_removed = true;
}

// ---- The address vector

void Directory::set_address(Contact& head, fi_addr_t address)
{
    fi_addr_t reported_as = FI_ADDR_NOTAVAIL;
    if (reports_sources_) {
        if (address != FI_ADDR_NOTAVAIL)
            reported_as = table_.reported_as(address);
        strangers_ += address == FI_ADDR_NOTAVAIL ? 1 : 0;
        strangers_ -= head.address == FI_ADDR_NOTAVAIL ? 1 : 0;
    }
    if (address == FI_ADDR_NOTAVAIL)
        set_origin(head, head);
    for_each_context(head, [&](Contact& contact) {
        contact.address = address;
        contact.reported_as = reported_as;
        contact.label_rows();
    });
}

void Directory::set_raw_address(Contact& head, const Name& name)
{
    if (!raw_format_)
        return;
    std::string raw(raw_format_->size(), '\0');
    raw_format_->encode(name, std::as_writable_bytes(std::span{raw}));
    for_each_context(head, [&](Contact& contact) { contact.raw_address = raw; });
}

void Directory::set_origin(Contact& head, const Peer& origin)
{
    for_each_context(head,
                     [&](Contact& contact) { engine_.receiver().set_origin(contact, origin); });
}

// An insertion in another thread either is found here, or finds a stranger and tells us.
void Directory::look_for_address(Contact& head, PeerKey key)
{
    if (!reports_sources_ || head.address != FI_ADDR_NOTAVAIL || known_as(key) != &head)
        return;
    for (const fi_addr_t address : table_.find(key)) {
        if (!find_routed(address) && address < head.address)
            set_address(head, address);
    }
}

void Directory::drop_route(fi_addr_t address)
{
    if (Contact* head = routes_.drop(address))
        --head->routes;
}

void Directory::on_inserted(fi_addr_t address, PeerKey key)
{
    if (Contact* head = known_as(key); head && head->address == FI_ADDR_NOTAVAIL)
        set_address(*head, address);
}

void Directory::on_removed(fi_addr_t address, PeerKey key)
{
    const Contact* meant = find_routed(address) ? find_routed(address) : known_as(key);
    drop_route(address);
    for (Contact* head : filed_under(key)) {
        if (head->address == address)
            set_address(*head, FI_ADDR_NOTAVAIL);
        if (head == meant) {
            head->was_removed = true;
            on_left();
        }
    }
}

void Directory::on_renamed(fi_addr_t address)
{
    const std::optional<Name> name = table_.lookup(address);
    for (Contact* head : name ? filed_under(name->key()) : std::vector<Contact*>{}) {
        if (head->address == address)
            set_address(*head, address);
    }
}

void Directory::review_addresses()
{
    routes_.start_afresh();
    for (Contact& head : contacts_)
        head.routes = 0;
    for (Contact& head : contacts_) {
        if (head.head == &head && head.address != FI_ADDR_NOTAVAIL) {
            const std::optional<Name> name = table_.lookup(head.address);
            if (!name ||
                std::count(head.keys.begin(), head.keys.end(), as_filed(name->key())) == 0) {
                set_address(head, FI_ADDR_NOTAVAIL);
                head.was_removed = true;
                on_left();
            }
        }
        for (const PeerKey key : head.keys)
            look_for_address(head, key);
    }
}

// ---- Forgetting

bool Directory::is_in_table(const Contact& head)
{
    return !head.was_removed && std::any_of(head.keys.begin(), head.keys.end(), [&](PeerKey key) {
        return known_as(key) == &head && !table_.find(key).empty();
    });
}

void Directory::forget_leavers()
{
    const std::unordered_set<const Peer*> in_use = engine_.receiver().peers_in_use();
    const auto is_in_use = [&](const Contact& contact) {
        return !is_at_rest(contact) || in_use.contains(&contact);
    };
    leavers_ = 0;
    std::unordered_set<const Contact*> forgotten;
    for (Contact& head : contacts_) {
        const bool is_unused = head.head == &head && !find_context(head, is_in_use);
        // An entry of the table has to keep its peer's fate for when it is used.
        if (std::exchange(head.was_unused, is_unused) && is_unused && !is_in_table(head))
            forgotten.insert(&head);
    }
    contacts_.remove_if([&](Contact& contact) {
        if (!forgotten.contains(contact.head))
            return false;
        while (!contact.keys.empty())
            unfile(contact, contact.keys.back());
        if (reports_sources_ && contact.head == &contact && contact.address == FI_ADDR_NOTAVAIL)
            --strangers_;
        return true;
    });
}

} // namespace weft
