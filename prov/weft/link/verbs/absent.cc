// All there is of this link in a build without rdma-core.
#include "link/verbs/link.h"

#include "link/verbs/adapter.h"

namespace weft::verbs {

std::vector<Adapter> find_adapters(std::span<const InterfaceRule>, std::vector<Omission>*)
{
    return {};
}

constinit const LinkType link_type{.name = "verbs",
                                   .socket = SocketKind::tcp,
                                   .check_available = [](const Settings&) -> std::optional<Error> {
                                       return Error{ENODEV, "weft was built without it"};
                                   }};

} // namespace weft::verbs
