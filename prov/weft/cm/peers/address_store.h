// The memory of an address vector: a small fixed record for each peer, and the hosts that they
// name. It is private and grows, or is shared by name and has a fixed capacity.
#pragma once

#include <atomic>

#include "base/os/mapping.h"
#include "base/os/shared_mutex.h"
#include "cm/peers/named_memory.h"
#include "wire/name.h"

namespace weft {

// A process may be killed at any point of a change, which then costs at most one place.
class AddressStore {
public:
    static constexpr std::uint32_t most_records = 1U << 31;

    struct Record {
        Secret secret;
        std::uint32_t host;
        std::uint16_t port;
        std::uint8_t format; // of the name; 0 for a free place
    };
    static_assert(sizeof(Record) == 24);

    struct Sharing {
        std::string name;
        std::size_t count; // that it must be able to hold, if it is new
        bool may_create;
        Duration timeout;
    };

    explicit AddressStore(const std::optional<Sharing>& sharing);

    bool is_shared() const { return named_.has_value(); }
    // Rises with each change to a shared store, and never in a private one. Needs no lock.
    std::atomic<std::uint64_t>& changes() const { return header_->changes; }

    // All else needs this lock.
    void lock() const;
    void unlock() const { pthread_mutex_unlock(&header_->mutex); }

    std::span<const Record> records() const { return records_.first(header_->record_count); }
    std::span<const Host> hosts() const { return hosts_.first(header_->host_count); }
    // Rises when any of records() changes, as opposed to there being more.
    std::uint64_t rewrites() const { return header_->rewrites; }

    // Both return the number that it has been given, the lowest free, or throw FI_ENOSPC.
    std::uint32_t add(const Host& host);
    std::uint32_t add(const Record& record);
    void remove(std::uint32_t number);

private:
    struct Header {
        static constexpr std::uint32_t current_version = 2;

        Header() { init_shared_mutex(mutex); }

        std::uint32_t version = current_version;
        std::uint32_t record_count = 0;
        std::uint32_t host_count = 0;
        std::uint32_t free_count = 0;
        std::uint32_t lowest_free = 0; // or lower
        std::uint64_t rewrites = 0;
        pthread_mutex_t mutex{};
        alignas(cache_line) std::atomic<std::uint64_t> changes{0}; // senders read it
    };

    template <class T>
    struct Column {
        // Limited, since any process of the user can write the count.
        std::span<T> first(std::size_t count) const
        {
            return places.first(std::min(count, places.size()));
        }

        std::span<T> places;
        Mapping own;
    };

    static Fd make_file(std::size_t count);
    void map(const Fd& file, std::string_view name);
    template <class T>
    void reserve(Column<T>& column, std::size_t count) const;
    std::optional<std::uint32_t> take_free();

    Header own_header_;
    Header* header_ = &own_header_;
    Column<Record> records_;
    Column<std::uint64_t> free_bits_;
    Column<Host> hosts_;
    Mapping shared_;
    std::optional<NamedMemory> named_;
};

} // namespace weft
