// The allocations of other processes that one context has open. Safe for any thread.
//
// An entry cannot go stale, since its key names one allocation for ever. But it keeps that memory
// from being freed, so whoever has opened it closes it soon after its last use.
#pragma once

#include <mutex>
#include <vector>

#include "mem/device/driver.h"

namespace weft::device {

struct ImportKey {
    IpcHandle handle;
    std::uint64_t id; // of the Allocation, in its own process

    bool operator==(const ImportKey&) const = default;
};

class ImportCache {
public:
    static constexpr std::size_t capacity = 128;

    class Import : NonMovable {
    public:
        Import(const ImportCache& cache, const ImportKey& of)
            : key(of), memory(cache.context_.open_import(of.handle)), cache_(cache)
        {}
        ~Import();

        const ImportKey key;
        const MutableBytes memory;

    private:
        const ImportCache& cache_;
    };

    // `witness` is a stream of that context, and tells whether it has been reset.
    ImportCache(Context& context, const Stream& witness) : context_(context), witness_(witness) {}

    // The memory stays open for as long as the result is held. Throws a Fault.
    std::shared_ptr<const Import> open(const ImportKey& key);
    void close(const ImportKey& key);

private:
    Context& context_;
    const Stream& witness_;
    std::mutex mutex_;
    std::vector<std::shared_ptr<const Import>> imports_; // the latest last
};

} // namespace weft::device
