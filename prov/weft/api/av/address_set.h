#pragma once

#include <rdma/fi_collective.h>

#include <algorithm>
#include <bit>
#include <mutex>
#include <unordered_set>
#include <vector>

#include "api/object.h"
#include "base/settings.h"
#include "cm/peers/address_table.h"

namespace weft {

// Addresses of one vector, in order, each once. Safe for any thread.
class AddressSet : public Object<AddressSet, fid_av_set> {
public:
    // `vector` owns the table. Throws FI_EINVAL if the attributes describe no set.
    AddressSet(UseCount& vector, const AddressTable& table, const fi_av_set_attr& attributes,
               void* context)
        : Object(FI_CLASS_AV_SET, context), vector_(vector), table_(table)
    {
        static constinit fi_ops_av_set set_ops{.size = sizeof(fi_ops_av_set),
                                               .set_union = method<&AddressSet::unite>,
                                               .intersect = method<&AddressSet::filter<true>>,
                                               .diff = method<&AddressSet::filter<false>>,
                                               .insert = method<&AddressSet::insert>,
                                               .remove = method<&AddressSet::remove>,
                                               .addr = method<&AddressSet::get_address>};
        ops = &set_ops;
        if (attributes.comm_key_size > longest_job_key)
            throw Error(FI_EINVAL, "a comm_key has at most ", longest_job_key, " bytes");
        if (attributes.comm_key_size > 0)
            key_.assign(reinterpret_cast<const char*>(attributes.comm_key),
                        attributes.comm_key_size);

        const bool is_universe = attributes.flags & FI_UNIVERSE;
        const fi_addr_t start = is_universe ? 0 : attributes.start_addr;
        const fi_addr_t end = is_universe ? table.end() : attributes.end_addr;
        const fi_addr_t stride = is_universe ? 1 : attributes.stride;
        if (start > end || (start != end && (end == FI_ADDR_NOTAVAIL || stride == 0)))
            throw Error(FI_EINVAL,
                        "a set needs a range with a stride, or FI_ADDR_NOTAVAIL for both ends");
        const fi_addr_t last = std::min(end, table.end());
        for (fi_addr_t address = start; address <= last;
             address += std::clamp<fi_addr_t>(stride, 1, last + 1)) {
            if (table.lookup(address))
                add(address);
        }
    }

    const AddressTable& table() const { return table_; }

    std::vector<fi_addr_t> addresses() const
    {
        const std::lock_guard lock{mutex_};
        return ordered_;
    }

    const std::string& key() const { return key_; }
    // What fi_av_set_addr gives. No group has such an address.
    fi_addr_t own_address() const { return reinterpret_cast<std::uintptr_t>(this) | 1ULL << 62; }

private:
    int unite(const fid_av_set* other)
    {
        const std::vector<fi_addr_t> added = addresses_in(other);
        const std::lock_guard lock{mutex_};
        for (const fi_addr_t address : added)
            add(address);
        return 0;
    }

    template <bool keeps_common>
    int filter(const fid_av_set* other)
    {
        std::vector<fi_addr_t> others = addresses_in(other);
        std::ranges::sort(others);
        const std::lock_guard lock{mutex_};
        std::erase_if(ordered_, [&](fi_addr_t address) {
            return std::ranges::binary_search(others, address) != keeps_common &&
                   present_.erase(address) > 0;
        });
        return 0;
    }

    int insert(fi_addr_t address)
    {
        if (!table_.lookup(address))
            throw Error(FI_EINVAL, "address ", address, " is not in the vector");
        const std::lock_guard lock{mutex_};
        if (!add(address))
            throw Error(FI_EINVAL, "address ", address, " is in the set already");
        return 0;
    }

    int remove(fi_addr_t address)
    {
        const std::lock_guard lock{mutex_};
        if (present_.erase(address) == 0)
            throw Error(FI_EINVAL, "address ", address, " is not in the set");
        std::erase(ordered_, address);
        return 0;
    }

    int get_address(fi_addr_t* address) const
    {
        if (!address)
            return -FI_EINVAL;
        *address = own_address();
        return 0;
    }

    std::vector<fi_addr_t> addresses_in(const fid_av_set* other) const
    {
        const AddressSet& set = checked_cast(other, "address vector set");
        if (&set.table_ != &table_)
            throw Error(FI_EINVAL, "the two sets belong to different address vectors");
        return set.addresses();
    }

    // Returns false if it is there already.
    bool add(fi_addr_t address)
    {
        if (present_.contains(address))
            return false;
        ordered_.reserve(std::bit_ceil(ordered_.size() + 1));
        present_.insert(address);
        ordered_.push_back(address);
        return true;
    }

    Use<UseCount> vector_;
    const AddressTable& table_;
    std::string key_;
    mutable std::mutex mutex_;
    std::vector<fi_addr_t> ordered_;
    std::unordered_set<fi_addr_t> present_;
};

} // namespace weft
