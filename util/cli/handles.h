// Owners for libfabric's objects. The programs and libweftgroup share them.
#pragma once

#include <rdma/fabric.h>

#include <cstring>
#include <memory>
#include <string>

namespace weft {

struct InfoDeleter {
    void operator()(fi_info* info) const { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, InfoDeleter>;

struct Closer {
    void operator()(auto* object) const { fi_close(&object->fid); }
};
template <typename Object>
using Handle = std::unique_ptr<Object, Closer>;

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

} // namespace weft
