// libfabric's objects with owners, and its errors as failures. It is all inline, so that a program
// that does not include it needs no libfabric.
#pragma once

#include "failure.h"
#include "handles.h"

#include <rdma/fi_errno.h>

namespace weft {

template <typename Object>
using Owned = Handle<Object>;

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

inline std::string running_libfabric_version()
{
    const std::uint32_t version = fi_version();
    return std::to_string(FI_MAJOR(version)) + '.' + std::to_string(FI_MINOR(version));
}

} // namespace weft
