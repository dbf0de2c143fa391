#include "link/self/link.h"
#include "link/shm/link.h"
#include "link/tcp/link.h"
#include "link/udp/link.h"
#include "link/verbs/link.h"

namespace weft {

// The order is that of enum fi_weft_link, and part of the wire protocol: add at the end.
std::span<const LinkType* const> link_types()
{
    static constexpr std::array types{&self::link_type, &shm::link_type, &tcp::link_type,
                                      &verbs::link_type, &udp::link_type};
    static_assert(types.size() <= page::most_links);
    return types;
}

} // namespace weft
