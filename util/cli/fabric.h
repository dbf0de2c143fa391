// libfabric's objects with owners, and its errors as failures.
#pragma once

#include "failure.h"

#include <rdma/fabric.h>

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

[[noreturn]] void throw_error(ssize_t result, const char* action);
void check(ssize_t result, const char* action);

template <typename Object, typename Open>
Owned<Object> open(const char* action, Open open_into)
{
    Object* object = nullptr;
    check(open_into(&object), action);
    return Owned<Object>(object);
}

// Of null, it gives empty hints.
Info duplicate(const fi_info* info);
// Hints that ask for that provider, and for nothing else.
Info hints_for(const std::string& provider);

std::string running_libfabric_version();

} // namespace weft
