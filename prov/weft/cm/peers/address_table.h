// What an address vector holds: names by address, addresses by key, and the user's ids.
#pragma once

#include <rdma/fabric.h>

#include <mutex>

#include "base/chain_index.h"
#include "cm/peers/address_store.h"

namespace weft {

// Safe for any thread. Endpoints come here only at their first contact with a peer.
class AddressTable {
public:
    struct Entry {
        Name name;
        fi_addr_t address = FI_ADDR_NOTAVAIL;
        fi_addr_t user_id = FI_ADDR_NOTAVAIL;
    };

    // With `hides_addresses`, completions give a user id or nothing.
    explicit AddressTable(const std::optional<AddressStore::Sharing>& sharing = {},
                          bool hides_addresses = false)
        : store_(sharing), hides_addresses_(hides_addresses)
    {}

    bool is_shared() const { return store_.is_shared(); }
    // Rises whenever any process changes a shared table.
    const std::atomic<std::uint64_t>& changes() const { return store_.changes(); }

    // Gives each entry with a reachable name the lowest free address. If this throws, the entries
    // that have an address are in the table.
    void insert(std::span<Entry> entries);
    // Each is empty for an address that is not in the table.
    std::optional<Name> remove(fi_addr_t address);
    std::optional<Name> lookup(fi_addr_t address) const;
    // Above every address that is in it.
    fi_addr_t end() const;
    // The first call builds the index that this needs.
    std::vector<fi_addr_t> find(PeerKey key);

    // Returns false for an address that is not in the table.
    bool set_user_id(fi_addr_t address, fi_addr_t user_id);
    // What completions give for it.
    fi_addr_t reported_as(fi_addr_t address) const;

private:
    using Lock = std::lock_guard<const AddressStore>;

    // The key tells whether another process has since put another name there.
    struct UserId {
        PeerKey key;
        fi_addr_t id;
    };

    std::uint32_t intern(const Host& host);
    void insert(Entry& entry);
    std::optional<Name> name_at(fi_addr_t address) const;
    void store_user_id(fi_addr_t address, const Name& name, fi_addr_t user_id);
    void drop_outdated_index();
    void announce_change() const;

    AddressStore store_;
    bool hides_addresses_;
    SparseArray<UserId> user_ids_;
    // The indexes are this process's own, and cover the first so many of the store's items.
    ChainIndex by_host_;
    std::uint32_t indexed_hosts_ = 0;
    std::optional<ChainIndex> by_key_;
    std::uint32_t indexed_records_ = 0;
    std::uint64_t rewrites_seen_ = 0;
};

} // namespace weft
