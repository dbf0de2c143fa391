#pragma once

#include "api/object.h"
#include "cm/peers/address_table.h"

#include <rdma/fi_collective.h>

#include <mutex>
#include <unordered_set>
#include <vector>

namespace weft {

// Addresses of one vector, in order, each once. Safe for any thread.
class AddressSet : public Object<AddressSet, fid_av_set> {
public:
    // `vector` owns the table. Throws FI_EINVAL if the attributes describe no set.
    AddressSet(UseCount& vector, const AddressTable& table, const fi_av_set_attr& attributes,
               void* context);

    const AddressTable& table() const { return table_; }
    std::vector<fi_addr_t> addresses() const;
    const std::string& key() const { return key_; }
    // What fi_av_set_addr gives. No group has such an address.
    fi_addr_t own_address() const { return reinterpret_cast<std::uintptr_t>(this) | 1ULL << 62; }

private:
    static int unite(fid_av_set* set, const fid_av_set* other);
    template <bool keeps_common>
    static int filter(fid_av_set* set, const fid_av_set* other);
    static int insert(fid_av_set* set, fi_addr_t address);
    static int remove(fid_av_set* set, fi_addr_t address);
    static int get_address(fid_av_set* set, fi_addr_t* address);

    std::vector<fi_addr_t> addresses_in(const fid_av_set* other) const;
    // Returns false if it is there already.
    bool add(fi_addr_t address);

    Use<UseCount> vector_;
    const AddressTable& table_;
    std::string key_;
    mutable std::mutex mutex_;
    std::vector<fi_addr_t> ordered_;
    std::unordered_set<fi_addr_t> present_;
};

} // namespace weft
