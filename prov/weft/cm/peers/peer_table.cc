#include "cm/peers/peer_table.h"

namespace weft {
namespace {

// Of the endpoint's peers, the latest that matches. Null if none does.
PeerConnection* find_context(PeerConnection& head, auto matches)
{
    const auto found = std::find_if(head.other_contexts.rbegin(), head.other_contexts.rend(),
                                    [&](const PeerConnection* peer) { return matches(*peer); });
    if (found != head.other_contexts.rend())
        return *found;
    return matches(head) ? &head : nullptr;
}

void for_each_context(PeerConnection& head, auto visit)
{
    visit(head);
    for (PeerConnection* peer : head.other_contexts)
        visit(*peer);
}

// As any of its contexts has given it.
std::optional<PeerKey> id_of(PeerConnection& head)
{
    const PeerConnection* known =
        find_context(head, [](const PeerConnection& one) { return one.id.has_value(); });
    return known ? known->id : std::nullopt;
}

} // namespace

// Whether an entry of the address vector that is about to be used for the first time asks for a
// fresh start. A host and port mean whoever listens there now.
bool PeerTable::is_superseded(const PeerConnection& peer, const Name& name, fi_addr_t address)
{
    if (name.has_secret())
        return peer.state == PeerState::failed && peer.was_removed_;
    return peer.has_ended() &&
           (peer.was_removed_ || (peer.address != address && peer.address != FI_ADDR_NOTAVAIL));
}

bool PeerTable::is_at_rest(const PeerConnection& peer)
{
    return (peer.has_ended() || peer.state == PeerState::unconnected) && !peer.is_connecting &&
           !List<Peer>::is_listed(peer) && peer.address_count_ == 0 && peer.holds == 0 &&
           !peer.is_sole;
}

// ---- Keys

// Oldest first.
std::vector<PeerConnection*> PeerTable::filed_under(PeerKey key) const
{
    std::vector<PeerConnection*> peers;
    for (auto [entry, end] = by_key_.equal_range(as_filed(key)); entry != end; ++entry)
        peers.push_back(entry->second);
    std::ranges::sort(peers, {}, &PeerConnection::number_);
    return peers;
}

// The oldest that has not ended, or else the latest.
PeerConnection* PeerTable::known_as(PeerKey key) const
{
    const auto rank = [](const PeerConnection* peer) {
        return peer->has_ended() ? peer->number_ : UINT64_MAX - peer->number_;
    };
    PeerConnection* known = nullptr;
    for (auto [entry, end] = by_key_.equal_range(as_filed(key)); entry != end; ++entry) {
        if (!known || rank(entry->second) > rank(known))
            known = entry->second;
    }
    return known;
}

PeerConnection* PeerTable::find_by_id(PeerKey id, ContextId context) const
{
    const auto matches = [&](const PeerConnection& peer) {
        return peer.id == id && peer.context == context && !peer.has_ended();
    };
    for (PeerConnection* head : filed_under(id)) {
        if (PeerConnection* peer = find_context(*head, matches))
            return peer;
    }
    return nullptr;
}

std::uint64_t PeerTable::latest_ended(PeerKey id, ContextId context) const
{
    std::uint64_t latest = 0;
    for (PeerConnection* head : filed_under(id)) {
        for_each_context(*head, [&](const PeerConnection& peer) {
            if (peer.id == id && peer.context == context && peer.has_ended())
                latest = std::max<std::uint64_t>(latest, peer.number_);
        });
    }
    return latest;
}

PeerConnection* PeerTable::find_by_keys(std::span<const PeerKey> keys) const
{
    for (const PeerKey key : keys) {
        // Another host may have the same private address.
        PeerConnection* peer =
            key == keys.front() || !identity_.has_key(key) ? known_as(key) : nullptr;
        if (peer)
            return peer;
    }
    return nullptr;
}

bool PeerTable::contradicts(const PeerConnection& peer, PeerKey id)
{
    return find_context(*peer.head, [&](const PeerConnection& other) {
        return &other != &peer && other.id && other.id != id;
    });
}

void PeerTable::file(PeerConnection& head, PeerKey key)
{
    if (std::ranges::find(head.keys_, key) != head.keys_.end())
        return;
    head.keys_.reserve(head.keys_.size() + 1);
    by_key_.emplace(key, &head);
    head.keys_.push_back(key);
}

void PeerTable::unfile(PeerConnection& head, PeerKey key)
{
    auto entry = by_key_.equal_range(key).first;
    while (entry->second != &head)
        ++entry;
    by_key_.erase(entry);
    std::erase(head.keys_, key);
}

// ---- Making peers

PeerConnection& PeerTable::add(std::string name)
{
    PeerConnection& peer = peers_.emplace_back(owner_, engine_);
    peer.name = std::move(name);
    peer.number_ = ++peers_made_;
    return peer;
}

PeerConnection& PeerTable::add_head(std::string name, PeerKey key)
{
    PeerConnection& head = add(std::move(name));
    strangers_ += reports_sources_ ? 1 : 0;
    head.is_self = identity_.has_key(key) && identity_.context() == 0;
    file(head, as_filed(key));
    return head;
}

PeerConnection& PeerTable::add_context(PeerConnection& head, ContextId context)
{
    head.other_contexts.reserve(head.other_contexts.size() + 1);
    PeerConnection& peer = add(concat(head.name, context & transmits_only ? ", transmit" : ",",
                                      " context ", context & ~transmits_only));
    peer.head = &head;
    peer.context = context;
    peer.is_self = head.keys_.front() == identity_.id() && context == identity_.context();
    peer.origin = head.origin;
    peer.address = head.address;
    peer.reported_as = head.reported_as;
    head.other_contexts.push_back(&peer);
    peer.raw_address = head.raw_address;
    peer.process_label = head.process_label;
    return peer;
}

PeerConnection& PeerTable::add_sole()
{
    sole_ = &add("not yet known");
    sole_->is_sole = true;
    routes_.add(0, *sole_);
    ++sole_->address_count_;
    return *sole_;
}

void PeerTable::name_sole(const Name& name)
{
    sole_->name = name.text();
    sole_->listed = name;
}

PeerConnection* PeerTable::resolve(fi_addr_t address)
{
    keep_up();
    const std::size_t context = routes_.context_of(address);
    PeerConnection* head = find_routed(routes_.index_of(address));
    if (!head && context < most_contexts)
        head = resolve_head(routes_.index_of(address));
    if (!head || context == 0 || context >= most_contexts)
        return context == 0 ? head : nullptr;

    PeerConnection* peer =
        find_context(*head, [&](const PeerConnection& other) { return other.context == context; });
    if (!peer) {
        peer = &add_context(*head, context);
        if (head->has_ended())
            engine_.end_like(*peer, *head);
    }
    peer->listed = head->listed;
    routes_.add(address, *peer);
    return peer;
}

PeerConnection* PeerTable::resolve_head(fi_addr_t index)
{
    const std::optional<Name> name = table_.lookup(index);
    if (!name)
        return nullptr;
    PeerConnection* head = known_as(name->key());
    if (!head || is_superseded(*head, *name, index))
        head = &add_head(name->text(), name->key());
    head->listed = name;
    head->was_removed_ = false;
    set_raw_address(*head, *name);
    if (head->address == FI_ADDR_NOTAVAIL)
        set_address(*head, index);
    routes_.add(index, *head);
    ++head->address_count_;
    return head;
}

PeerConnection& PeerTable::head_for(const Greeting& hello, std::span<const PeerKey> keys)
{
    for (PeerConnection* head : filed_under(hello.sender)) {
        if (id_of(*head) == hello.sender && !head->has_ended())
            return *head;
    }
    for (const PeerKey key : keys) {
        // One that has another id is another process, which had this host and port before.
        for (PeerConnection* head : filed_under(key)) {
            if (!id_of(*head) && identity_.has_key(key) == (hello.sender == identity_.id()))
                return *head;
        }
    }
    return add_head(Name{.host = hello.host, .port = hello.port}.text(hello.sender), hello.sender);
}

PeerConnection& PeerTable::admit(const Greeting& hello, std::span<const PeerKey> keys)
{
    PeerConnection* peer = sole_ ? sole_ : find_by_id(hello.sender, hello.sender_context);
    if (!peer) {
        PeerConnection& head = head_for(hello, keys);
        peer = find_context(head, [&](const PeerConnection& other) {
            return other.context == hello.sender_context && !other.has_ended();
        });
        if (!peer && hello.sender_context == 0) {
            peer = &head;
        } else if (!peer) {
            drop_route(head.address); // It may lead to one that has ended.
            peer = &add_context(head, hello.sender_context);
        }
    }
    set_id(*peer, hello.sender);
    return *peer;
}

PeerConnection& PeerTable::add_stranger(const Name& name, std::span<const PeerKey> keys)
{
    PeerConnection& head = add_head(name.text(), keys.front());
    on_left(); // It will never say goodbye.
    set_raw_address(head, name);
    for (const PeerKey key : keys) {
        if (!identity_.has_key(key))
            file(head, key);
        look_for_address(head, key);
    }
    return head;
}

void PeerTable::set_id(PeerConnection& peer, std::optional<PeerKey> id)
{
    PeerConnection& head = *peer.head;
    const std::optional<PeerKey> old = std::exchange(peer.id, std::nullopt);
    // Its first key is that of the name that it was made for.
    if (old && old != id && old != head.keys_.front() && old != id_of(head))
        unfile(head, *old);
    if (id)
        file(head, *id);
    peer.id = id;
}

void PeerTable::identify(PeerConnection& peer, const Greeting& greeting,
                         std::span<const PeerKey> keys)
{
    set_id(peer, keys.front());
    PeerConnection& head = *peer.head;
    if (!head.listed)
        set_raw_address(head, name_of_sender(greeting));
    for (const PeerKey key : keys) {
        // Another host may have the same private address.
        if (!identity_.has_key(key)) {
            // What is aimed at a process that has died must not reach another in its place.
            for (PeerConnection* other : filed_under(key)) {
                if (other != &head && (other->state == PeerState::departed ||
                                       (other->has_ended() && id_of(*other) == peer.id)))
                    succeed(head, *other);
            }
            file(head, key);
        }
        look_for_address(head, key);
    }
}

void PeerTable::succeed(PeerConnection& successor, PeerConnection& predecessor)
{
    if (successor.address != FI_ADDR_NOTAVAIL)
        return;
    drop_route(predecessor.address);
    set_address(successor, predecessor.address);
    set_address(predecessor, FI_ADDR_NOTAVAIL);
    predecessor.was_removed_ = true;
}

// ---- The address vector

void PeerTable::set_address(PeerConnection& head, fi_addr_t address)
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
    for_each_context(head, [&](PeerConnection& peer) {
        peer.address = address;
        peer.reported_as = reported_as;
        peer.label_rows();
    });
}

void PeerTable::set_label(PeerConnection& head, int rank, const char* host)
{
    for_each_context(head, [&](PeerConnection& peer) {
        if (rank >= 0)
            peer.process_label.rank = rank;
        if (host)
            peer.process_label.host.assign(host);
        peer.label_rows();
    });
}

std::optional<PeerKey> PeerTable::first_id() const
{
    const std::optional<Name> name = table_.lookup(0);
    return name && name->has_secret() ? std::optional{name->key()} : std::nullopt;
}

void PeerTable::set_raw_address(PeerConnection& head, const Name& name)
{
    if (!raw_format_)
        return;
    std::string raw(raw_format_->size(), '\0');
    raw_format_->encode(name, std::as_writable_bytes(std::span{raw}));
    for_each_context(head, [&](PeerConnection& peer) { peer.raw_address = raw; });
}

void PeerTable::set_origin(PeerConnection& head, const Peer& origin)
{
    for_each_context(head,
                     [&](PeerConnection& peer) { engine_.receiver().set_origin(peer, origin); });
}

// An insertion in another thread either is found here, or finds a stranger and tells us.
void PeerTable::look_for_address(PeerConnection& head, PeerKey key)
{
    if (!reports_sources_ || head.address != FI_ADDR_NOTAVAIL || known_as(key) != &head)
        return;
    for (const fi_addr_t address : table_.find(key)) {
        if (!find_routed(address) && address < head.address)
            set_address(head, address);
    }
}

void PeerTable::drop_route(fi_addr_t address)
{
    if (PeerConnection* head = routes_.drop(address))
        --head->address_count_;
}

void PeerTable::on_inserted(fi_addr_t address, PeerKey key)
{
    if (PeerConnection* head = known_as(key); head && head->address == FI_ADDR_NOTAVAIL)
        set_address(*head, address);
}

void PeerTable::on_removed(fi_addr_t address, PeerKey key)
{
    const PeerConnection* meant = find_routed(address) ? find_routed(address) : known_as(key);
    drop_route(address);
    for (PeerConnection* head : filed_under(key)) {
        if (head->address == address)
            set_address(*head, FI_ADDR_NOTAVAIL);
        if (head == meant) {
            head->was_removed_ = true;
            on_left();
        }
    }
}

void PeerTable::on_renamed(fi_addr_t address)
{
    const std::optional<Name> name = table_.lookup(address);
    for (PeerConnection* head : name ? filed_under(name->key()) : std::vector<PeerConnection*>{}) {
        if (head->address == address)
            set_address(*head, address);
    }
}

void PeerTable::review_addresses()
{
    routes_.start_afresh();
    for (PeerConnection& head : peers_)
        head.address_count_ = 0;
    for (PeerConnection& head : peers_) {
        if (head.head == &head && head.address != FI_ADDR_NOTAVAIL) {
            const std::optional<Name> name = table_.lookup(head.address);
            if (!name || std::ranges::count(head.keys_, as_filed(name->key())) == 0) {
                set_address(head, FI_ADDR_NOTAVAIL);
                head.was_removed_ = true;
                on_left();
            }
        }
        for (const PeerKey key : head.keys_)
            look_for_address(head, key);
    }
}

// ---- Forgetting

bool PeerTable::is_in_table(const PeerConnection& head)
{
    return !head.was_removed_ && std::ranges::any_of(head.keys_, [&](PeerKey key) {
        return known_as(key) == &head && !table_.find(key).empty();
    });
}

void PeerTable::forget_leavers()
{
    const std::unordered_set<const Peer*> in_use = engine_.receiver().peers_in_use();
    const auto is_in_use = [&](const PeerConnection& peer) {
        return !is_at_rest(peer) || in_use.contains(&peer);
    };
    leavers_ = 0;
    std::unordered_set<const PeerConnection*> forgotten;
    for (PeerConnection& head : peers_) {
        const bool is_unused = head.head == &head && !find_context(head, is_in_use);
        // An entry of the table has to keep its peer's fate for when it is used.
        if (std::exchange(head.was_unused_, is_unused) && is_unused && !is_in_table(head))
            forgotten.insert(&head);
    }
    peers_.remove_if([&](PeerConnection& peer) {
        if (!forgotten.contains(peer.head))
            return false;
        while (!peer.keys_.empty())
            unfile(peer, peer.keys_.back());
        if (reports_sources_ && peer.head == &peer && peer.address == FI_ADDR_NOTAVAIL)
            --strangers_;
        return true;
    });
}

} // namespace weft
