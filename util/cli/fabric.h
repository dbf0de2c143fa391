// libfabric's objects with owners, and its errors as failures. It is all inline, so that a program
// that does not include it needs no libfabric.
#pragma once

#include "failure.h"

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <memory>

namespace weft {

struct InfoDeleter {
    void operator()(fi_info* info) const { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, InfoDeleter>;

struct Closer {
    void operator()(auto* object) const { fi_close(&object->fid); }
};
template <typename Object>
using Owned = std::unique_ptr<Object, Closer>;

[[noreturn, gnu::cold, gnu::noinline]] inline void throw_error(ssize_t result, const char* action)
{
    throw Failure(std::string("cannot ") + action + ": " + fi_strerror(static_cast<int>(-result)));
}

inline void check(ssize_t result, const char* action)
{
    if (result != 0)
        throw_error(result, action);
}

template <typename Object, typename Open>
Owned<Object> open(const char* action, Open open_into)
{
    Object* object = nullptr;
    check(open_into(&object), action);
    return Owned<Object>(object);
}

// Of null, it gives empty hints.
inline Info duplicate(const fi_info* info)
{
    Info copy(fi_dupinfo(info));
    if (!copy)
        throw std::bad_alloc();
    return copy;
}

// Hints that ask for that provider, and for nothing else.
inline Info hints_for(const std::string& provider)
{
    Info hints = duplicate(nullptr);
    hints->fabric_attr->prov_name = strdup(provider.c_str());
    if (!hints->fabric_attr->prov_name)
        throw std::bad_alloc();
    return hints;
}

inline std::string running_libfabric_version()
{
    const std::uint32_t version = fi_version();
    return std::to_string(FI_MAJOR(version)) + '.' + std::to_string(FI_MINOR(version));
}

} // namespace weft
