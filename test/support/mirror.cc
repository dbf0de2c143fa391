#include "mirror.h"

#include "device_memory.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>

namespace weft::test {
namespace {

using Index = std::map<const std::uint8_t*, Mirror*>;

struct Mirrors {
    std::mutex mutex;
    Index by_original;
    Index by_copy;
    std::set<const Mirror*> regions;
    std::set<const Mirror*> operations;
    std::uint64_t last_serial = 0;
} mirrors;

// The last that starts at or below the address.
Mirror* nearest_in(const Index& index, const void* address)
{
    const auto above = index.upper_bound(static_cast<const std::uint8_t*>(address));
    return above == index.begin() ? nullptr : std::prev(above)->second;
}

std::size_t distance(const void* from, const void* to)
{
    return reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from);
}

} // namespace

bool runs_on_device()
{
    static const bool is_chosen = [] {
        const char* setting = std::getenv("WEFT_TEST_MEMORY");
        const std::string chosen = setting != nullptr ? setting : "";
        if (!chosen.empty() && chosen != "device")
            fail("WEFT_TEST_MEMORY is '" + chosen + "', not 'device'");
        return !chosen.empty();
    }();
    return is_chosen;
}

void skip_on_device(std::string_view reason)
{
    if (runs_on_device())
        not_applicable(reason);
}

Mirror::Mirror(Bytes& original) : original_{original}
{
    follow();
}

Mirror::~Mirror()
{
    if (!runs_on_device())
        return;
    const std::lock_guard lock{mirrors.mutex};
    forget();
}

void Mirror::follow()
{
    if (!runs_on_device())
        return;
    const std::lock_guard lock{mirrors.mutex};
    if (storage_.data() == original_.data() && storage_.size() == original_.size())
        return;
    forget();
    storage_ = original_;
    if (!storage_.empty())
        mirrors.by_original[storage_.data()] = this;
}

void Mirror::forget()
{
    if (const auto own = mirrors.by_original.find(storage_.data());
        own != mirrors.by_original.end() && own->second == this)
        mirrors.by_original.erase(own);
    if (copy_)
        mirrors.by_copy.erase(copy_->data());
    mirrors.regions.erase(this);
    mirrors.operations.erase(this);
    copy_.reset();
}

Mirror::Place Mirror::place_of(const void* original, Use use)
{
    const std::lock_guard lock{mirrors.mutex};
    Mirror* found = nearest_in(mirrors.by_original, original);
    if (!found || found->storage_.data() != found->original_.data() ||
        distance(found->storage_.data(), original) >= found->storage_.size())
        return {};
    if (!found->copy_) {
        found->agreed_ = found->original_;
        found->copy_ = std::make_unique<DeviceMemory>(found->agreed_);
        found->serial_ = ++mirrors.last_serial;
        mirrors.by_copy[found->copy_->data()] = found;
    } else {
        found->merge();
    }
    (use == Use::region ? mirrors.regions : mirrors.operations).insert(found);
    const std::span allocation{found->copy_->data(), found->copy_->size()};
    return {allocation.data() + distance(found->storage_.data(), original), allocation,
            found->serial_};
}

void* Mirror::original_of(void* address)
{
    const std::lock_guard lock{mirrors.mutex};
    const Mirror* found = nearest_in(mirrors.by_copy, address);
    const std::size_t offset = found ? distance(found->copy_->data(), address) : 0;
    return found && offset <= found->storage_.size() ? found->storage_.data() + offset : address;
}

void Mirror::reconcile_all()
{
    // With thousands under way, or a huge one, a case would crawl. Completions still reconcile all.
    constexpr std::size_t most_operations = 128;
    constexpr std::size_t largest = 8 * MiB;
    if (!runs_on_device())
        return;
    reconcile_regions();
    const std::lock_guard lock{mirrors.mutex};
    if (mirrors.operations.size() > most_operations)
        return;
    for (const Mirror* mirror : mirrors.operations)
        mirror->merge(mirror->storage_.size() <= largest ? SIZE_MAX : KiB);
}

void Mirror::reconcile_regions()
{
    const std::lock_guard lock{mirrors.mutex};
    for (const Mirror* mirror : mirrors.regions)
        mirror->merge();
}

void Mirror::reconcile(std::size_t most) const
{
    if (!runs_on_device())
        return;
    const std::lock_guard lock{mirrors.mutex};
    merge(most);
}

void Mirror::retire()
{
    if (!runs_on_device())
        return;
    const std::lock_guard lock{mirrors.mutex};
    merge();
    mirrors.operations.erase(this);
}

void Mirror::merge(std::size_t most) const
{
    constexpr std::size_t block_size = 4 * KiB;
    if (!copy_ || storage_.data() != original_.data() || storage_.size() != original_.size())
        return;
    const Bytes copied = copy_->read(most);
    for (std::size_t start = 0; start < copied.size(); start += block_size) {
        const std::size_t size = std::min(block_size, copied.size() - start);
        const auto has_changed = [&](const std::uint8_t* bytes) {
            return std::memcmp(bytes + start, &agreed_[start], size) != 0;
        };
        if (!has_changed(storage_.data())) {
            if (!has_changed(copied.data()))
                continue;
            std::memcpy(&storage_[start], &copied[start], size);
        } else {
            std::size_t first = SIZE_MAX;
            std::size_t last = 0;
            for (std::size_t at = start; at < start + size; ++at) {
                if (storage_[at] == agreed_[at]) {
                    storage_[at] = copied[at];
                } else {
                    first = std::min(first, at);
                    last = at;
                }
            }
            copy_->write(storage_.subspan(first, last + 1 - first), first);
        }
        std::memcpy(&agreed_[start], &storage_[start], size);
    }
}

} // namespace weft::test
