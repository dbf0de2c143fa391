// FI_EP_DGRAM: what it offers, its limits, and what it drops.
#include "support/network.h"

namespace weft::test {

TEST(datagram_endpoints_state_their_limits)
{
    const Info hints = weft_hints();
    hints->ep_attr->type = FI_EP_DGRAM;
    const Info info = find_info(hints.get());
    CHECK(info != nullptr);
    CHECK_EQ(info->ep_attr->max_msg_size, 64512);
    CHECK_EQ(info->ep_attr->msg_prefix_size, 0);
}

} // namespace weft::test
