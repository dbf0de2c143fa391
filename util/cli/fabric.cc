#include "fabric.h"

#include <rdma/fi_errno.h>

namespace weft {

void throw_error(ssize_t result, const char* action)
{
    throw Failure(std::string("cannot ") + action + ": " + fi_strerror(static_cast<int>(-result)));
}

void check(ssize_t result, const char* action)
{
    if (result != 0)
        throw_error(result, action);
}

Info duplicate(const fi_info* info)
{
    Info copy(fi_dupinfo(info));
    if (!copy)
        throw std::bad_alloc();
    return copy;
}

Info hints_for(const std::string& provider)
{
    Info hints = duplicate(nullptr);
    hints->fabric_attr->prov_name = strdup(provider.c_str());
    if (!hints->fabric_attr->prov_name)
        throw std::bad_alloc();
    return hints;
}

std::string running_libfabric_version()
{
    const std::uint32_t version = fi_version();
    return std::to_string(FI_MAJOR(version)) + '.' + std::to_string(FI_MINOR(version));
}

} // namespace weft
