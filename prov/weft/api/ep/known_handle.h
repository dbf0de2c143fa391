// The handles that an fi_info may name. Programs keep an fi_info long after its handle has gone, so
// one is looked up before it is touched.
#pragma once

#include <rdma/fabric.h>

#include <functional>

#include "base/list.h"

namespace weft {

// Lists a handle for as long as it lives, or until that is claimed. Safe for any thread.
class KnownHandle : public ListHook<> {
public:
    KnownHandle(fid_t handle, const void* owner);
    ~KnownHandle();
    KnownHandle(const KnownHandle&) = delete;
    KnownHandle& operator=(const KnownHandle&) = delete;

    // Whether it is listed, and of that class.
    static bool exists(const struct fid* handle, std::size_t fid_class);
    // The same, and then only the caller has it.
    static bool claim(const struct fid* handle, std::size_t fid_class);
    // Null if the owner has none left.
    static fid_t claim_any_of(const void* owner);
    void give_back();

private:
    // Both need the list's mutex.
    static KnownHandle* find(const std::function<bool(const KnownHandle&)>& matches);
    static KnownHandle* find(const struct fid* handle, std::size_t fid_class);

    fid_t handle_;
    const void* owner_;
};

} // namespace weft
