#include "api/av/address_set.h"

#include "base/settings.h"

#include <algorithm>
#include <bit>

namespace weft {

AddressSet::AddressSet(UseCount& vector, const AddressTable& table,
                       const fi_av_set_attr& attributes, void* context)
    : Object(FI_CLASS_AV_SET, context), vector_(vector), table_(table)
{
    static constinit fi_ops_av_set set_ops{.size = sizeof(fi_ops_av_set),
                                           .set_union = entry<unite>,
                                           .intersect = entry<filter<true>>,
                                           .diff = entry<filter<false>>,
                                           .insert = entry<insert>,
                                           .remove = entry<remove>,
                                           .addr = entry<get_address>};
    ops = &set_ops;
    if (attributes.comm_key_size > longest_job_key)
        throw Error(FI_EINVAL, "a comm_key has at most ", longest_job_key, " bytes");
    if (attributes.comm_key_size > 0)
        key_.assign(reinterpret_cast<const char*>(attributes.comm_key), attributes.comm_key_size);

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

std::vector<fi_addr_t> AddressSet::addresses() const
{
    const std::lock_guard lock{mutex_};
    return ordered_;
}

std::vector<fi_addr_t> AddressSet::addresses_in(const fid_av_set* other) const
{
    const AddressSet& set = checked_cast(other, "address vector set");
    if (&set.table_ != &table_)
        throw Error(FI_EINVAL, "the two sets belong to different address vectors");
    return set.addresses();
}

bool AddressSet::add(fi_addr_t address)
{
    if (present_.contains(address))
        return false;
    ordered_.reserve(std::bit_ceil(ordered_.size() + 1));
    present_.insert(address);
    ordered_.push_back(address);
    return true;
}

int AddressSet::unite(fid_av_set* set, const fid_av_set* other)
{
    AddressSet& self = of(set);
    const std::vector<fi_addr_t> added = self.addresses_in(other);
    const std::lock_guard lock{self.mutex_};
    for (const fi_addr_t address : added)
        self.add(address);
    return 0;
}

template <bool keeps_common>
int AddressSet::filter(fid_av_set* set, const fid_av_set* other)
{
    AddressSet& self = of(set);
    std::vector<fi_addr_t> others = self.addresses_in(other);
    std::ranges::sort(others);
    const std::lock_guard lock{self.mutex_};
    std::erase_if(self.ordered_, [&](fi_addr_t address) {
        return std::ranges::binary_search(others, address) != keeps_common &&
               self.present_.erase(address) > 0;
    });
    return 0;
}

int AddressSet::insert(fid_av_set* set, fi_addr_t address)
{
    AddressSet& self = of(set);
    if (!self.table_.lookup(address))
        throw Error(FI_EINVAL, "address ", address, " is not in the vector");
    const std::lock_guard lock{self.mutex_};
    if (!self.add(address))
        throw Error(FI_EINVAL, "address ", address, " is in the set already");
    return 0;
}

int AddressSet::remove(fid_av_set* set, fi_addr_t address)
{
    AddressSet& self = of(set);
    const std::lock_guard lock{self.mutex_};
    if (self.present_.erase(address) == 0)
        throw Error(FI_EINVAL, "address ", address, " is not in the set");
    std::erase(self.ordered_, address);
    return 0;
}

int AddressSet::get_address(fid_av_set* set, fi_addr_t* address)
{
    if (!address)
        return -FI_EINVAL;
    *address = of(set).own_address();
    return 0;
}

} // namespace weft
