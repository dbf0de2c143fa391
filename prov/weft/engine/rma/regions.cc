#include "engine/rma/regions.h"

namespace weft {

Denial Region::locate(const Range& range, std::uint64_t wanted, iovec*& pieces) const
{
    if (const std::uint64_t lacking = wanted & ~rights_)
        return lacking & FI_REMOTE_WRITE ? Denial::not_writable : Denial::not_readable;
    std::uint64_t offset = range.address - base_;
    if (range.address < base_ || offset > memory_.size() || range.size > memory_.size() - offset)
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

bool RegionTable::add(std::uint64_t key, Region& region)
{
    const std::lock_guard lock{mutex_};
    return entries_.try_emplace(key, Entry{&region}).second;
}

std::vector<const Target*> RegionTable::remove(std::uint64_t key)
{
    const std::lock_guard lock{mutex_};
    return std::move(entries_.extract(key).mapped().borrowers);
}

bool RegionTable::empty()
{
    const std::lock_guard lock{mutex_};
    return entries_.empty();
}

Region* RegionTable::lend(std::uint64_t key, const Target& borrower)
{
    const std::lock_guard lock{mutex_};
    const auto found = entries_.find(key);
    if (found == entries_.end())
        return nullptr;
    found->second.borrowers.push_back(&borrower);
    return found->second.region;
}

} // namespace weft
