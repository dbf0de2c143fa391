// The parts of fi_getopt and fi_setopt that do not depend on the kind of endpoint.
#pragma once

#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include <optional>
#include <utility>

#include "base/bytes.h"

namespace weft {

inline constexpr std::size_t default_min_multi_recv = 64;

// `known` is empty for an option that the endpoint does not have.
inline int give_option(int level, std::optional<std::size_t> known, void* value, std::size_t* size)
{
    if (level != FI_OPT_ENDPOINT || !known)
        return -FI_ENOPROTOOPT;
    if (!value || !size)
        return -FI_EINVAL;
    if (std::exchange(*size, sizeof *known) < sizeof *known)
        return -FI_ETOOSMALL;
    std::memcpy(value, &*known, sizeof *known);
    return 0;
}

// The one option that can be set.
inline int take_min_multi_recv(int level, int option, const void* value, std::size_t size,
                               std::size_t& min_multi_recv)
{
    if (level != FI_OPT_ENDPOINT || option != FI_OPT_MIN_MULTI_RECV)
        return -FI_ENOPROTOOPT;
    if (!value || size != sizeof min_multi_recv)
        return -FI_EINVAL;
    min_multi_recv = load<std::size_t>(value);
    return 0;
}

} // namespace weft
