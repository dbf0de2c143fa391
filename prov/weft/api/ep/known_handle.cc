#include "api/ep/known_handle.h"

#include <mutex>

#include "base/os/fork_handler.h"

namespace weft {
namespace {

// Never destroyed: handles may be closed after the static destructors have run.
struct Handles {
    std::mutex mutex;
    List<KnownHandle> all;
};
static_assert(std::is_trivially_destructible_v<Handles>);
Handles handles;
const ForkHandler none_in_children{[] { new (&handles) Handles; }};

} // namespace

KnownHandle::KnownHandle(fid_t handle, const void* owner)
    : ListHook{}, handle_(handle), owner_(owner)
{
    give_back();
}

KnownHandle::~KnownHandle()
{
    const std::lock_guard lock{handles.mutex};
    if (List<KnownHandle>::is_listed(*this))
        List<KnownHandle>::remove(*this);
}

void KnownHandle::give_back()
{
    const std::lock_guard lock{handles.mutex};
    handles.all.push_back(*this);
}

KnownHandle* KnownHandle::find(const std::function<bool(const KnownHandle&)>& matches)
{
    KnownHandle* known = handles.all.front();
    while (known && !matches(*known))
        known = handles.all.after(*known);
    return known;
}

KnownHandle* KnownHandle::find(const struct fid* handle, std::size_t fid_class)
{
    return find([&](const KnownHandle& one) {
        return one.handle_ == handle && handle->fclass == fid_class;
    });
}

bool KnownHandle::exists(const struct fid* handle, std::size_t fid_class)
{
    const std::lock_guard lock{handles.mutex};
    return find(handle, fid_class);
}

bool KnownHandle::claim(const struct fid* handle, std::size_t fid_class)
{
    const std::lock_guard lock{handles.mutex};
    KnownHandle* known = find(handle, fid_class);
    if (known)
        List<KnownHandle>::remove(*known);
    return known;
}

fid_t KnownHandle::claim_any_of(const void* owner)
{
    const std::lock_guard lock{handles.mutex};
    KnownHandle* known = find([&](const KnownHandle& one) { return one.owner_ == owner; });
    if (!known)
        return nullptr;
    List<KnownHandle>::remove(*known);
    return known->handle_;
}

} // namespace weft
