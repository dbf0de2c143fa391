#pragma once

#include <sys/resource.h>

#include <cstddef>

namespace weft {

// How many descriptors the process may have open. The application can change that at any time.
inline std::size_t descriptor_limit()
{
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur;
}

} // namespace weft
