// The peers that an endpoint has had to do with, by their address in the vector and by their keys.
// A peer that has only been inserted costs nothing here.
#pragma once

#include <list>

#include "api/address_table.h"
#include "api/contact.h"
#include "api/identity.h"

namespace weft {

class Directory {
public:
    Directory(Engine& engine, const Identity& identity, AddressTable& table, bool reports_sources)
        : engine_(engine), identity_(identity), table_(table), reports_sources_(reports_sources)
    {}

    // Null for an address that is not in the vector.
    Contact* find(fi_addr_t address)
    {
        Contact* contact = find_routed(address);
        return contact ? contact : resolve(address);
    }

    // Null also for one that has not been used yet.
    Contact* find_routed(fi_addr_t address) const
    {
        return address < routes_.size() ? routes_[address] : nullptr;
    }

    // One that has not ended, and has given this id in a handshake. Null if there is none.
    Contact* find_by_id(PeerKey id) const;
    // The sender of a first hello. `keys` come from keys_of().
    Contact& admit(const Greeting& hello, std::span<const PeerKey> keys);
    // For a contact that is about to be connected.
    void identify(Contact& contact, std::span<const PeerKey> keys);
    // For the time between a proof and its outcome. Empty takes the id back.
    void set_id(Contact& contact, std::optional<PeerKey> id);

    // Whether on_inserted() could matter. The one call that needs no lock.
    bool has_strangers() const { return strangers_.load() > 0; }
    void on_inserted(fi_addr_t address, PeerKey key);
    void on_removed(fi_addr_t address, PeerKey key);

    // Peers that have left are forgotten in batches, and never the latest: their names may be about
    // to be inserted.
    void on_left() { ++leavers_; }
    bool has_many_leavers() const
    {
        return leavers_ >= std::max(least_batch, contacts_.size() / 8);
    }
    // Destroys contacts, so nobody may hold one that has no connection and wants none.
    void forget_leavers();

    std::list<Contact>& contacts() { return contacts_; }

private:
    static constexpr std::size_t least_batch = 128;

    Contact* resolve(fi_addr_t address);
    std::vector<Contact*> filed_under(PeerKey key) const;
    Contact* known_as(PeerKey key) const;
    void file(Contact& contact, PeerKey key);
    void unfile(Contact& contact, PeerKey key);
    void succeed(Contact& successor, Contact& predecessor);
    bool is_in_table(const Contact& contact);
    Contact& add(std::string name);
    void drop_route(fi_addr_t address);
    void set_address(Contact& contact, fi_addr_t address);

    SparseArray<Contact*> routes_;
    Engine& engine_;
    const Identity& identity_;
    AddressTable& table_;
    bool reports_sources_;
    std::list<Contact> contacts_;
    // Processes that have had the same host and port, one after the other, share a key.
    std::unordered_multimap<PeerKey, Contact*> by_key_;
    std::uint64_t contacts_made_ = 0;
    std::size_t leavers_ = 0;
    std::atomic<std::size_t> strangers_{0}; // contacts whose source cannot be reported
};

} // namespace weft
