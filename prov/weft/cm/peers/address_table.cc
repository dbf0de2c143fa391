#include "cm/peers/address_table.h"

namespace weft {
namespace {

std::uint64_t hash_of(const Host& host)
{
    return std::hash<std::string_view>{}({reinterpret_cast<const char*>(&host), sizeof host});
}

std::uint64_t hash_of(PeerKey key)
{
    return static_cast<std::uint64_t>(key);
}

} // namespace

std::uint32_t AddressTable::intern(const Host& host)
{
    const std::span<const Host> hosts = store_.hosts();
    // Ranks come host by host.
    if (!hosts.empty() && hosts.back() == host)
        return hosts.size() - 1;
    if (by_host_.is_too_small_for(hosts.size()) || indexed_hosts_ > hosts.size()) {
        by_host_ = ChainIndex{hosts.size()};
        indexed_hosts_ = 0;
    }
    for (; indexed_hosts_ < hosts.size(); ++indexed_hosts_)
        by_host_.add(hash_of(hosts[indexed_hosts_]), indexed_hosts_);
    std::optional<std::uint32_t> known;
    by_host_.for_each_candidate(hash_of(host), [&](std::uint32_t number) {
        if (hosts[number] == host)
            known = number;
    });
    return known ? *known : store_.add(host);
}

void AddressTable::drop_outdated_index()
{
    if (std::exchange(rewrites_seen_, store_.rewrites()) != store_.rewrites()) {
        by_key_.reset();
        indexed_records_ = 0;
    }
}

// Under the lock and before the change, so that a process that dies cannot leave one unannounced.
void AddressTable::announce_change() const
{
    if (store_.is_shared())
        ++store_.changes();
}

void AddressTable::insert(Entry& entry)
{
    const Name& name = entry.name;
    const std::uint32_t number =
        store_.add(AddressStore::Record{name.secret, intern(name.host), name.port, name.format});
    entry.address = number;
    if (number < indexed_records_)
        by_key_->add(hash_of(name.key()), number);
    rewrites_seen_ = store_.rewrites();
    if (entry.user_id != FI_ADDR_NOTAVAIL || number < user_ids_.size())
        store_user_id(number, name, entry.user_id);
}

void AddressTable::insert(std::span<Entry> entries)
{
    const Lock lock{store_};
    drop_outdated_index();
    announce_change();
    for (Entry& entry : entries) {
        if (entry.name.is_reachable())
            insert(entry);
    }
}

std::optional<Name> AddressTable::remove(fi_addr_t address)
{
    const Lock lock{store_};
    const std::optional<Name> name = name_at(address);
    if (!name)
        return name;
    drop_outdated_index();
    announce_change();
    if (address < indexed_records_)
        by_key_->remove(hash_of(name->key()), address);
    store_.remove(address);
    rewrites_seen_ = store_.rewrites();
    return name;
}

std::optional<Name> AddressTable::lookup(fi_addr_t address) const
{
    const Lock lock{store_};
    return name_at(address);
}

fi_addr_t AddressTable::end() const
{
    const Lock lock{store_};
    return store_.records().size();
}

std::optional<Name> AddressTable::name_at(fi_addr_t address) const
{
    const std::span records = store_.records();
    const std::span hosts = store_.hosts();
    const auto record = address < records.size() ? records[address] : AddressStore::Record{};
    if (record.format == 0 || record.host >= hosts.size())
        return std::nullopt;
    const Name name{record.format, hosts[record.host], record.port, record.secret};
    return name.host.is_valid() && name.is_reachable() ? std::optional{name} : std::nullopt;
}

std::vector<fi_addr_t> AddressTable::find(PeerKey key)
{
    const Lock lock{store_};
    drop_outdated_index();
    const std::size_t count = store_.records().size();
    if (!by_key_ || by_key_->is_too_small_for(count)) {
        indexed_records_ = 0;
        by_key_.emplace(count);
    }
    for (; indexed_records_ < count; ++indexed_records_) {
        if (const auto name = name_at(indexed_records_))
            by_key_->add(hash_of(name->key()), indexed_records_);
    }
    std::vector<fi_addr_t> addresses;
    by_key_->for_each_candidate(hash_of(key), [&](fi_addr_t address) {
        if (const auto name = name_at(address); name && name->key() == key)
            addresses.push_back(address);
    });
    return addresses;
}

void AddressTable::store_user_id(fi_addr_t address, const Name& name, fi_addr_t user_id)
{
    user_ids_.grow_to(address + 1);
    user_ids_[address] = user_id == FI_ADDR_NOTAVAIL ? UserId{} : UserId{name.key(), user_id};
}

bool AddressTable::set_user_id(fi_addr_t address, fi_addr_t user_id)
{
    const Lock lock{store_};
    const std::optional<Name> name = name_at(address);
    if (name)
        store_user_id(address, *name, user_id);
    return name.has_value();
}

fi_addr_t AddressTable::reported_as(fi_addr_t address) const
{
    const Lock lock{store_};
    const std::optional<Name> name = address < user_ids_.size() ? name_at(address) : std::nullopt;
    if (name && user_ids_[address].key == name->key())
        return user_ids_[address].id;
    return hides_addresses_ ? FI_ADDR_NOTAVAIL : address;
}

} // namespace weft
