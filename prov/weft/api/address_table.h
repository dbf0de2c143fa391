// What an address vector stores: a small fixed record for each peer, with the hosts interned.
#pragma once

#include <rdma/fabric.h>

#include <mutex>
#include <queue>
#include <unordered_map>

#include "base/sparse_array.h"
#include "wire/name.h"

namespace weft {

// Safe for any thread. Endpoints come here only at their first contact with a peer.
class AddressTable {
public:
    // Takes the lowest free index. The name must be reachable.
    fi_addr_t insert(const Name& name);
    // Each is empty for an address that is not in the table.
    std::optional<Name> remove(fi_addr_t address);
    std::optional<Name> lookup(fi_addr_t address) const;

    // The first call builds the index that this needs.
    std::vector<fi_addr_t> find(PeerKey key);

private:
    struct Record {
        Secret secret;
        std::uint32_t host;
        std::uint16_t port;
        bool is_used;
    };
    static_assert(sizeof(Record) == 24);

    struct HashHost {
        std::size_t operator()(const Host& host) const;
    };

    std::uint32_t intern(const Host& host);
    std::optional<Name> name_at(fi_addr_t address) const;

    mutable std::mutex mutex_;
    SparseArray<Record> records_;
    std::priority_queue<fi_addr_t, std::vector<fi_addr_t>, std::greater<>> freed_;
    std::vector<Host> hosts_;
    std::unordered_map<Host, std::uint32_t, HashHost> host_numbers_;
    std::optional<std::unordered_multimap<PeerKey, fi_addr_t>> by_key_;
};

} // namespace weft
