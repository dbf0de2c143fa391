// What libfabric's objects have in common: a fid, being impossible to close while in use, and
// becoming invalid in a forked child.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <unistd.h>

#include <type_traits>

#include "api/entry.h"
#include "base/error.h"
#include "base/os/fork_handler.h"
#include "base/use.h"

namespace weft {

// What becomes of libfabric's handles in a forked child. Other threads may have been anywhere in
// the objects behind them, so those are never touched again: every call fails, and closing does
// nothing.
inline constexpr ErrorStub<-FI_EOPBADSTATE> bad_state;

inline constinit fi_ops inherited_ops{.size = sizeof(fi_ops),
                                      .close = ErrorStub<0>{},
                                      .bind = bad_state,
                                      .control = bad_state,
                                      .ops_open = bad_state,
                                      .tostr = nullptr,
                                      .ops_set = bad_state};

template <class Ops>
inline constinit Ops inherited_table = ops_of<Ops>(bad_state);

// Replaces every ops table of the handle.
template <class Handle>
void invalidate(Handle& handle)
{
    const auto replace = []<class... Ops>(Ops*&... tables) {
        ((tables = &inherited_table<Ops>), ...);
    };
    handle.fid.ops = &inherited_ops;
    if constexpr (requires { handle.ops; })
        replace(handle.ops);
    if constexpr (std::is_same_v<Handle, fid_domain>)
        replace(handle.mr);
    if constexpr (std::is_same_v<Handle, fid_pep>)
        replace(handle.cm);
    if constexpr (std::is_same_v<Handle, fid_ep>)
        replace(handle.cm, handle.msg, handle.rma, handle.tagged, handle.atomic, handle.collective);
}

inline bool is_inherited(const struct fid& fid)
{
    return fid.ops == &inherited_ops;
}

// In ext/extension.cc. Every handle leads to the same tables.
int open_extension(fid_t fid, const char* name, std::uint64_t flags, void** ops, void* context);

// A handle that has no calls but fi_close.
struct BareHandle {
    struct fid fid;
};

// `Handle` is libfabric's struct for the object, such as fid_cq.
template <class Self, class Handle>
class Object : public Handle, public UseCount, NonMovable {
public:
    static Self& of(Handle* handle) { return static_cast<Self&>(*handle); }
    static Self& of(fid_t fid) { return of(reinterpret_cast<Handle*>(fid)); }
    // Whether an object that the application hands in is one of these.
    static bool is_one(const struct fid* fid) { return fid && fid->ops == &fid_ops; }

    // For a handle that comes by no ops table, and so may be anything.
    static Self& checked_cast(const Handle* handle, std::string_view what)
    {
        if (!handle || !is_one(&handle->fid)) [[unlikely]]
            throw Error(handle && is_inherited(handle->fid) ? FI_EOPBADSTATE : FI_EINVAL,
                        "that is no open ", what, " of weft's");
        return of(const_cast<Handle*>(handle));
    }

    // What `Self` may replace.
    int bind(struct fid&, std::uint64_t) { return -FI_ENOSYS; }
    int control(int, void*) { return -FI_ENOSYS; }
    void prepare_to_close() {}

protected:
    Object(std::size_t fid_class, void* context) : Handle{}
    {
        this->fid = {fid_class, context, &fid_ops};
    }
    ~Object() = default;

private:
    static int close_fid(fid_t fid)
    {
        Self& self = of(fid);
        // Its fork has yet to run weft's handler, or runs none. A goodbye from here would end the
        // parent's connections.
        if (self.process_ != getpid()) {
            ForkHandler::catch_up_with_fork();
            if (is_inherited(*fid))
                return 0;
            throw Error(FI_EOPBADSTATE, "a handle cannot be closed in a forked child");
        }
        if (self.has_users())
            return -FI_EBUSY;
        self.prepare_to_close();
        delete &self;
        return 0;
    }

    static int bind_fid(fid_t fid, fid_t other, std::uint64_t flags)
    {
        return other ? of(fid).bind(*other, flags) : -FI_EINVAL;
    }

    static int control_fid(fid_t fid, int command, void* argument)
    {
        return of(fid).control(command, argument);
    }

    static inline constinit fi_ops fid_ops{.size = sizeof(fi_ops),
                                           .close = entry<close_fid>,
                                           .bind = entry<bind_fid>,
                                           .control = entry<control_fid>,
                                           .ops_open = open_extension,
                                           .tostr = nullptr, // libfabric then prints the class
                                           .ops_set = not_implemented};

    pid_t process_ = getpid();
    ForkHandler in_children_{[this] { invalidate<Handle>(*this); }};
};

} // namespace weft
