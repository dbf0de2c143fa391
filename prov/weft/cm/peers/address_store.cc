#include "cm/peers/address_store.h"

#include <rdma/fi_errno.h>
#include <sys/stat.h>

#include "base/error.h"

namespace weft {
namespace {

// Pages that are never written cost nothing.
constexpr std::size_t least_shared_capacity = 1 << 22;
constexpr std::size_t header_room = 4_KiB;
constexpr std::size_t per_word = 64;
constexpr std::size_t bytes_per_word =
    per_word * (sizeof(AddressStore::Record) + sizeof(Host)) + sizeof(std::uint64_t);

} // namespace

AddressStore::AddressStore(const std::optional<Sharing>& sharing)
{
    if (!sharing)
        return;
    const auto make = [&] {
        if (!sharing->may_create)
            throw Error(FI_ENOENT, "no address vector is named '", printable(sharing->name), "'");
        return make_file(sharing->count);
    };
    map(named_.emplace(sharing->name, make, sharing->timeout).file(), sharing->name);
}

Fd AddressStore::make_file(std::size_t count)
{
    const auto size_for = [](std::size_t capacity) {
        const std::size_t records = std::clamp<std::size_t>(capacity, 1, most_records);
        return header_room + (records + per_word - 1) / per_word * bytes_per_word;
    };
    // Only the room beyond `count` gives way to ulimit -f.
    const std::size_t size =
        std::max(size_for(count), std::min(size_for(least_shared_capacity), largest_file_size()));
    Fd file = make_sealed_file("weft-addresses", size);
    new (Mapping{file, size}.as<Header>()) Header;
    return file;
}

void AddressStore::map(const Fd& file, std::string_view name)
{
    struct stat status = {};
    checked(fstat(file.get(), &status), "read the size of an address vector");
    const auto size = static_cast<std::size_t>(status.st_size);
    shared_ = Mapping{file, size};
    if (size < header_room || shared_.as<Header>()->version != Header::current_version)
        throw Error(EPROTO, "another version of weft made the vector '", printable(name), "'");

    const std::size_t words = (size - header_room) / bytes_per_word;
    std::byte* next = shared_.as<std::byte>() + header_room;
    const auto lay_out = [&]<class T>(Column<T>& column, std::size_t count) {
        column.places = {reinterpret_cast<T*>(next), count};
        next += column.places.size_bytes();
    };
    lay_out(records_, words * per_word);
    lay_out(free_bits_, words);
    lay_out(hosts_, words * per_word);
    header_ = shared_.as<Header>();
}

void AddressStore::lock() const
{
    const int error = pthread_mutex_lock(&header_->mutex);
    if (error == EOWNERDEAD) {
        pthread_mutex_consistent(&header_->mutex);
        ++header_->rewrites;
        ++header_->changes;
    } else if (error != 0) {
        throw Error(error, "cannot lock an address vector (", describe_errno(error), ")");
    }
}

template <class T>
void AddressStore::reserve(Column<T>& column, std::size_t count) const
{
    if (count <= column.places.size())
        return;
    if (is_shared() || count > most_records)
        throw Error(FI_ENOSPC, "the address vector is full; give a named one a larger count");
    column.own.grow_private(std::max<std::size_t>(2 * column.own.size(), 4_KiB));
    column.places = {column.own.template as<T>(), column.own.size() / sizeof(T)};
}

std::uint32_t AddressStore::add(const Host& host)
{
    const std::uint32_t number = header_->host_count;
    reserve(hosts_, std::size_t{number} + 1);
    hosts_.places[number] = host;
    std::atomic_signal_fence(std::memory_order_release);
    ++header_->host_count;
    return number;
}

std::optional<std::uint32_t> AddressStore::take_free()
{
    const std::span words = free_bits_.first((records().size() + per_word - 1) / per_word);
    for (std::size_t word = header_->lowest_free / per_word; word < words.size(); ++word) {
        if (const std::uint64_t bits = words[word]; bits != 0) {
            words[word] = bits & (bits - 1);
            --header_->free_count;
            ++header_->rewrites;
            return header_->lowest_free = word * per_word + std::countr_zero(bits);
        }
    }
    header_->free_count = 0;
    return std::nullopt;
}

std::uint32_t AddressStore::add(const Record& record)
{
    const std::optional<std::uint32_t> reused =
        header_->free_count > 0 ? take_free() : std::nullopt;
    const std::uint32_t number = reused.value_or(header_->record_count);
    reserve(records_, std::size_t{number} + 1);
    reserve(free_bits_, number / per_word + 1);
    Record& place = records_.places[number];
    place = {record.secret, record.host, record.port, 0};
    std::atomic_signal_fence(std::memory_order_release);
    place.format = record.format;
    header_->record_count += reused ? 0 : 1;
    return number;
}

void AddressStore::remove(std::uint32_t number)
{
    records_.places[number].format = 0;
    ++header_->rewrites;
    header_->lowest_free =
        header_->free_count++ == 0 ? number : std::min(header_->lowest_free, number);
    std::atomic_signal_fence(std::memory_order_release);
    free_bits_.places[number / per_word] |= std::uint64_t{1} << number % per_word;
}

} // namespace weft
