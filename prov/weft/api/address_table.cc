#include "api/address_table.h"

namespace weft {

std::size_t AddressTable::HashHost::operator()(const Host& host) const
{
    return std::hash<std::string_view>{}({reinterpret_cast<const char*>(&host), sizeof host});
}

std::uint32_t AddressTable::intern(const Host& host)
{
    // Ranks come host by host.
    if (!hosts_.empty() && hosts_.back() == host)
        return hosts_.size() - 1;
    if (const auto known = host_numbers_.find(host); known != host_numbers_.end())
        return known->second;
    hosts_.push_back(host);
    return host_numbers_[host] = hosts_.size() - 1;
}

fi_addr_t AddressTable::insert(const Name& name)
{
    const std::lock_guard lock{mutex_};
    const Record record{name.secret, intern(name.host), name.port, true};
    const fi_addr_t address = freed_.empty() ? records_.size() : freed_.top();
    records_.grow_to(address + 1);
    if (by_key_)
        by_key_->emplace(name.key(), address);
    if (!freed_.empty())
        freed_.pop();
    records_[address] = record;
    return address;
}

std::optional<Name> AddressTable::remove(fi_addr_t address)
{
    const std::lock_guard lock{mutex_};
    const std::optional<Name> name = name_at(address);
    if (!name)
        return name;
    freed_.push(address);
    records_[address] = {};
    if (by_key_) {
        auto entry = by_key_->equal_range(name->key()).first;
        while (entry->second != address)
            ++entry;
        by_key_->erase(entry);
    }
    return name;
}

std::optional<Name> AddressTable::lookup(fi_addr_t address) const
{
    const std::lock_guard lock{mutex_};
    return name_at(address);
}

std::optional<Name> AddressTable::name_at(fi_addr_t address) const
{
    if (address >= records_.size() || !records_[address].is_used)
        return std::nullopt;
    const Record& record = records_[address];
    return Name{.host = hosts_[record.host], .port = record.port, .secret = record.secret};
}

std::vector<fi_addr_t> AddressTable::find(PeerKey key)
{
    const std::lock_guard lock{mutex_};
    if (!by_key_) {
        std::unordered_multimap<PeerKey, fi_addr_t> index;
        for (fi_addr_t address = 0; address < records_.size(); ++address) {
            if (const auto name = name_at(address))
                index.emplace(name->key(), address);
        }
        by_key_ = std::move(index);
    }
    std::vector<fi_addr_t> addresses;
    for (auto [entry, end] = by_key_->equal_range(key); entry != end; ++entry)
        addresses.push_back(entry->second);
    return addresses;
}

} // namespace weft
