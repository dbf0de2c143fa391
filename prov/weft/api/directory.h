// The peers that an endpoint has had to do with, by their address in the vector and by their keys.
// A peer that has only been inserted costs nothing here.
#pragma once

#include <deque>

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

    // The sender of a hello, and whom a dial has reached. `keys` come from keys_of().
    Contact& admit(const Greeting& hello, std::span<const PeerKey> keys);
    void identify(Contact& contact, std::span<const PeerKey> keys);

    // Whether on_inserted() could matter. The one call that needs no lock.
    bool has_strangers() const { return strangers_.load() > 0; }
    void on_inserted(fi_addr_t address, PeerKey key);
    void on_removed(fi_addr_t address, PeerKey key);

    std::deque<Contact>& contacts() { return contacts_; }

private:
    Contact* resolve(fi_addr_t address);
    Contact* known_as(PeerKey key) const;
    Contact& add(std::string name);
    void drop_route(fi_addr_t address);
    void set_address(Contact& contact, fi_addr_t address);

    SparseArray<Contact*> routes_;
    Engine& engine_;
    const Identity& identity_;
    AddressTable& table_;
    bool reports_sources_;
    std::deque<Contact> contacts_;
    std::unordered_map<PeerKey, Contact*> by_key_;
    std::atomic<std::size_t> strangers_{0}; // contacts whose source cannot be reported
};

} // namespace weft
