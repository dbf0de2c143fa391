#pragma once

#include "api/av/address_vector.h"
#include "api/object.h"

#include <rdma/fi_collective.h>

#include <mutex>
#include <unordered_set>
#include <vector>

namespace weft {

// Addresses of one vector, in order, each once. Safe for any thread.
class AddressSet : public Object<AddressSet, fid_av_set> {
public:
    static int open(fid_av* vector, fi_av_set_attr* attributes, fid_av_set** set, void* context);

    AddressVector& vector() const { return *vector_; }
    std::vector<fi_addr_t> addresses() const;
    const std::string& key() const { return key_; }
    // What fi_av_set_addr gives. No group has such an address.
    fi_addr_t own_address() const { return reinterpret_cast<std::uintptr_t>(this) | 1ULL << 62; }

private:
    AddressSet(AddressVector& vector, const fi_av_set_attr& attributes, void* context);

    static int unite(fid_av_set* set, const fid_av_set* other);
    template <bool keeps_common>
    static int filter(fid_av_set* set, const fid_av_set* other);
    static int insert(fid_av_set* set, fi_addr_t address);
    static int remove(fid_av_set* set, fi_addr_t address);
    static int give_address(fid_av_set* set, fi_addr_t* address);

    std::vector<fi_addr_t> addresses_in(const fid_av_set* other) const;
    // Returns false if it is there already.
    bool add(fi_addr_t address);

    Use<AddressVector> vector_;
    std::string key_;
    mutable std::mutex mutex_;
    std::vector<fi_addr_t> ordered_;
    std::unordered_set<fi_addr_t> present_;
};

} // namespace weft
