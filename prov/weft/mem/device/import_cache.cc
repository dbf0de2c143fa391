#include "mem/device/import_cache.h"

#include <algorithm>

namespace weft::device {

// After a reset, the address may be that of an import of the program's own.
ImportCache::Import::~Import()
{
    if (cache_.witness_.is_alive())
        cache_.context_.close_import(memory);
}

std::shared_ptr<const ImportCache::Import> ImportCache::open(const ImportKey& key)
{
    const std::lock_guard lock{mutex_};
    const auto found = std::ranges::find(imports_, key, &Import::key);
    if (found != imports_.end()) {
        std::rotate(found, found + 1, imports_.end());
        return imports_.back();
    }
    if (imports_.size() == capacity)
        imports_.erase(imports_.begin());
    try {
        return imports_.emplace_back(std::make_shared<const Import>(*this, key));
    } catch (const Fault& fault) {
        // An import of memory that its owner has freed may be in the way.
        if (fault.code() != EBUSY && fault.code() != ENOMEM)
            throw;
    }
    imports_.clear();
    return imports_.emplace_back(std::make_shared<const Import>(*this, key));
}

void ImportCache::close(const ImportKey& key)
{
    const std::lock_guard lock{mutex_};
    std::erase_if(imports_, [&](const auto& import) { return import->key == key; });
}

} // namespace weft::device
