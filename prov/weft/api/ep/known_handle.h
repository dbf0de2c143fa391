// The handles that an fi_info may name. Programs keep an fi_info long after its handle has gone, so
// one is looked up before it is touched.
#pragma once

#include <rdma/fabric.h>

#include "base/os/process_list.h"

namespace weft {

// Lists a handle for as long as it lives, or until that is claimed. Safe for any thread.
class KnownHandle : public ListHook<>, NonMovable {
public:
    KnownHandle(fid_t handle, const void* owner) : ListHook{}, handle_(handle), owner_(owner)
    {
        give_back();
    }
    ~KnownHandle()
    {
        const std::lock_guard lock{all.mutex};
        all.exclude(*this);
    }

    // Whether it is listed, and of that class. After a claim only the caller has it.
    static bool exists(const struct fid* handle, std::size_t fid_class, bool claims = false)
    {
        return find(claims, [&](const KnownHandle& one) {
            return one.handle_ == handle && handle->fclass == fid_class;
        });
    }
    static bool claim(const struct fid* handle, std::size_t fid_class)
    {
        return exists(handle, fid_class, true);
    }
    // Null if the owner has none left.
    static fid_t claim_any_of(const void* owner)
    {
        return find(true, [&](const KnownHandle& one) { return one.owner_ == owner; });
    }
    void give_back()
    {
        const std::lock_guard lock{all.mutex};
        all.push_back(*this);
    }

private:
    static fid_t find(bool claims, const std::function<bool(const KnownHandle&)>& matches)
    {
        const std::lock_guard lock{all.mutex};
        KnownHandle* known = all.find_if(matches);
        if (known && claims)
            all.remove(*known);
        return known ? known->handle_ : nullptr;
    }

    static inline ProcessList<KnownHandle> all;
    fid_t handle_;
    const void* owner_;
};

} // namespace weft
