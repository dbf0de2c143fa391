// Open MPI's inner structures differ between releases, and between builds of one release.
#pragma once

#include <dlfcn.h>

#include <string>

namespace weft::ompi {

// By name, since a reference to what another release lacks would keep the library from loading.
template <class Type>
const Type* find_symbol(const std::string& name)
{
    const auto* found = static_cast<const Type*>(dlsym(RTLD_DEFAULT, name.c_str()));
    dlerror();
    return found;
}

inline bool is_flag_set(const std::string& name)
{
    const bool* flag = find_symbol<bool>(name);
    return flag && *flag;
}

// Why these components cannot work in the running Open MPI. Empty if they can.
std::string misfit();

} // namespace weft::ompi
