#include "link/verbs/control_page.h"

namespace weft::verbs {

ControlPage::ControlPage(const std::function<Mr(Extent, unsigned access)>& register_own,
                         unsigned sink_access)
    : memory_(Mapping::for_devices(sizeof(Words)))
{
    const auto pin = [&](const auto& part, unsigned access) {
        return register_own(Extent::of(bytes_in(part)), access);
    };
    words().readable = 1;
    suspensions_ = pin(words().suspensions, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    readable_ = pin(words().readable, IBV_ACCESS_REMOTE_READ);
    local_ = pin(words().local, sink_access | IBV_ACCESS_RELAXED_ORDERING);
}

void ControlPage::describe(std::size_t slot, CmPrivateData& data) const
{
    data.readable_address = readable_.address_of(&words().readable);
    data.readable_key = readable_.get()->rkey;
    data.suspension_address = suspensions_.address_of(&words().suspensions[slot]);
    data.suspension_key = suspensions_.get()->rkey;
}

} // namespace weft::verbs
