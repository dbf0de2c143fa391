// All there is of this link in a build without rdma-core.
#include "link/verbs/link.h"

namespace weft::verbs {

const char* const why_no_adapter = "weft was built without it";

std::vector<Adapter> find_adapters(std::span<const InterfaceRule>, std::vector<Omission>*)
{
    return {};
}

std::unique_ptr<Link> Link::open(std::span<const Adapter>, const Options&, Sink&,
                                 Poller<WatchedSocket>&, LinkCounters&)
{
    throw Error(ENODEV, why_no_adapter);
}

} // namespace weft::verbs
