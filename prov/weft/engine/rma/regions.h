// The memory that a domain lets its peers reach.
#pragma once

#include <rdma/fabric.h>

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "engine/counter_value.h"
#include "mem/cursor.h"
#include "wire/frame.h"

namespace weft {

class Target;

// Its pieces need not be mapped, and may span the whole address space.
class Region {
public:
    // A peer calls its first byte `base`. `rights` holds FI_REMOTE_READ and FI_REMOTE_WRITE.
    Region(BufferView memory, std::uint64_t base, std::uint64_t rights,
           std::shared_ptr<device::Device> device = nullptr)
        : memory_(memory), base_(base), quick_rights_(device ? 0 : rights), rights_(rights),
          device_(std::move(device))
    {}

    std::uint64_t base() const { return base_; }
    std::uint64_t rights() const { return rights_; }
    BufferView memory() const { return memory_.view(); }
    // Null for the host's memory.
    const std::shared_ptr<device::Device>& device() const { return device_; }

    // Adds the memory of the range to `pieces`, where there must be room for `iov_limit` more, or
    // says why a peer may not have it with the `wanted` rights.
    Denial locate(const Range& range, std::uint64_t wanted, iovec*& pieces) const
    {
        if (const std::uint64_t lacking = wanted & ~rights_)
            return lacking & FI_REMOTE_WRITE ? Denial::not_writable : Denial::not_readable;
        std::uint64_t offset = range.address - base_;
        if (range.address < base_ || offset > memory_.size() ||
            range.size > memory_.size() - offset)
            return Denial::out_of_range;

        std::uint64_t wanted_size = range.size;
        for (const iovec* piece = memory_.view().pieces.data(); wanted_size > 0; ++piece) {
            if (offset >= piece->iov_len) {
                offset -= piece->iov_len;
                continue;
            }
            // As integers, because the region of all memory starts at the null pointer.
            const std::uintptr_t start = reinterpret_cast<std::uintptr_t>(piece->iov_base) + offset;
            const std::size_t size = std::min(wanted_size, piece->iov_len - offset);
            *pieces++ = {reinterpret_cast<void*>(start), size};
            wanted_size -= size;
            offset = 0;
        }
        return Denial::none;
    }

    // The same for a range that lies in the first piece, on the host. Null for any other, and if it
    // is denied.
    [[gnu::always_inline]] std::byte* locate_quickly(const Range& range, std::uint64_t wanted) const
    {
        const MutableBytes piece = memory_.first_piece();
        const std::uint64_t offset = range.address - base_;
        if ((wanted & ~quick_rights_) || range.address < base_ || offset > piece.size() ||
            range.size > piece.size() - offset)
            return nullptr;
        return reinterpret_cast<std::byte*>(reinterpret_cast<std::uintptr_t>(piece.data()) +
                                            offset);
    }

    // For an operation that has been carried out with these rights.
    void count(std::uint64_t rights, std::uint64_t size) const
    {
        CounterValue* reads = rights & FI_REMOTE_READ ? read_counter.load() : nullptr;
        CounterValue* writes = rights & FI_REMOTE_WRITE ? write_counter.load() : nullptr;
        if (reads)
            reads->count_success(size);
        if (writes && writes != reads)
            writes->count_success(size);
    }

    // Either may be bound while peers are at work.
    std::atomic<CounterValue*> read_counter{nullptr};
    std::atomic<CounterValue*> write_counter{nullptr};

private:
    Buffer memory_;
    std::uint64_t base_;
    std::uint64_t quick_rights_;
    std::uint64_t rights_;
    std::shared_ptr<device::Device> device_;
};

// Safe for any thread, under any lock. A target comes here once for each key, and then remembers
// the region until that is revoked.
class RegionTable {
public:
    // Returns false if the key is taken.
    bool add(std::uint64_t key, Region& region)
    {
        const std::lock_guard lock{mutex_};
        return entries_.try_emplace(key, Entry{&region}).second;
    }

    // Returns the targets that must now have it revoked. Some may no longer exist.
    std::vector<const Target*> remove(std::uint64_t key)
    {
        const std::lock_guard lock{mutex_};
        return std::move(entries_.extract(key).mapped().borrowers);
    }

    bool empty()
    {
        const std::lock_guard lock{mutex_};
        return entries_.empty();
    }

    // Null for an unknown key.
    Region* lend(std::uint64_t key, const Target& borrower)
    {
        const std::lock_guard lock{mutex_};
        const auto found = entries_.find(key);
        if (found == entries_.end())
            return nullptr;
        found->second.borrowers.push_back(&borrower);
        return found->second.region;
    }

private:
    struct Entry {
        Region* region;
        std::vector<const Target*> borrowers{};
    };

    std::mutex mutex_;
    std::unordered_map<std::uint64_t, Entry> entries_;
};

} // namespace weft
