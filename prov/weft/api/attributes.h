// The provider's attributes, and checking an application's hints against them.
#pragma once

#include <rdma/fabric.h>

#include <cstdint>
#include <optional>
#include <string>

#include "base/fi_compat.h"
#include "wire/datagram.h"

namespace weft::attr {

// Of the provider, and of its one fabric and its one domain.
inline constexpr const char* provider_name = "weft";

inline constexpr std::uint64_t comm_caps = FI_LOCAL_COMM | FI_REMOTE_COMM;
inline constexpr std::uint64_t message_caps = FI_MSG | FI_TAGGED;
inline constexpr std::uint64_t one_sided_caps = FI_RMA | FI_ATOMIC;
inline constexpr std::uint64_t local_access = FI_READ | FI_WRITE;
inline constexpr std::uint64_t remote_access = FI_REMOTE_READ | FI_REMOTE_WRITE;
inline constexpr std::uint64_t tx_caps = message_caps | one_sided_caps | FI_COLLECTIVE | FI_SEND |
                                         local_access | FI_FENCE | FI_TRIGGER | FI_NAMED_RX_CTX |
                                         FI_HMEM;
inline constexpr std::uint64_t rx_caps =
    message_caps | one_sided_caps | FI_COLLECTIVE | FI_RECV | remote_access | FI_DIRECTED_RECV |
    FI_MULTI_RECV | FI_SOURCE | FI_SOURCE_ERR | FI_RMA_EVENT | FI_TRIGGER | FI_HMEM;
inline constexpr std::uint64_t domain_caps = comm_caps | FI_SHARED_AV | FI_AV_USER_ID;
inline constexpr std::uint64_t caps = tx_caps | rx_caps | domain_caps;
// These change what completions say or what a descriptor means, so nobody gets them unasked.
inline constexpr std::uint64_t only_on_request = FI_SOURCE_ERR | FI_AV_USER_ID | FI_HMEM;

inline constexpr std::uint64_t completion_levels =
    FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
inline constexpr std::uint64_t tx_op_flags =
    FI_COMPLETION | FI_INJECT | FI_TRIGGER | completion_levels;
inline constexpr std::uint64_t rx_op_flags = FI_COMPLETION | FI_MULTI_RECV | FI_TRIGGER;
// What a transmitting call can be given.
inline constexpr std::uint64_t call_flags = tx_op_flags | FI_FENCE | FI_MORE | FI_REMOTE_CQ_DATA;
// Flags that some callers pass on from elsewhere, and that change nothing where they do not apply.
inline constexpr std::uint64_t ignored_flags = FI_MORE | FI_REMOTE_CQ_DATA | completion_levels |
                                               message_caps | one_sided_caps | FI_SEND | FI_RECV |
                                               local_access;

// Everything for one peer travels in one stream.
inline constexpr std::uint64_t order = compat::order_strict | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW |
                                       FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_RAR |
                                       FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR |
                                       FI_ORDER_ATOMIC_WAW;

inline constexpr std::uint32_t protocol = compat::prov_specific | 0x776674; // "wft"
inline constexpr std::size_t default_queue_size = 65536;
inline constexpr std::size_t largest_queue_size = 1 << 24;
inline constexpr std::size_t objects_per_domain = 65536;
inline constexpr std::size_t regions_per_domain = 1 << 24;
inline constexpr std::size_t error_text_size = 1024;

// What differs between the types of endpoint.
struct Kind {
    fi_ep_type code;
    EndpointType type;
    std::uint64_t caps;
    std::uint64_t tx_op_flags = attr::tx_op_flags;
    std::uint64_t order = attr::order;
    std::size_t max_message_size = weft::max_message_size;
    std::size_t most_contexts = 1;

    constexpr bool has_one_sided() const { return caps & one_sided_caps; }
};

// Best first.
inline constexpr std::array kinds{
    Kind{.code = FI_EP_RDM,
         .type = EndpointType::reliable,
         .caps = caps,
         .most_contexts = most_contexts},
    Kind{.code = FI_EP_MSG,
         .type = EndpointType::connected,
         .caps = caps & ~(FI_COLLECTIVE | FI_NAMED_RX_CTX | FI_SOURCE_ERR)},
    Kind{.code = FI_EP_DGRAM,
         .type = EndpointType::datagram,
         .caps = caps & ~(one_sided_caps | local_access | remote_access | FI_RMA_EVENT | FI_FENCE |
                          FI_TRIGGER | FI_COLLECTIVE | FI_NAMED_RX_CTX),
         .tx_op_flags = FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE,
         .order = 0,
         .max_message_size = max_datagram_size}};

// The best, unless the `info` names another.
const Kind& kind_of(const fi_info& info);

// The first field of `hints` that weft cannot meet, with both values. Addresses are not looked at.
std::optional<std::string> find_unmet(const fi_info& hints, const Kind& kind);
// Empty if any kind of endpoint meets them.
std::optional<std::string> find_unmet_by_all(const fi_info& hints);
// The same for opening `what`, or a context with one of two attributes. Both throw FI_EINVAL.
void require(const fi_info& info, std::string_view what);
void require(const fi_tx_attr* transmit, const fi_rx_attr* receive);

// The capabilities that result from hints that can be met.
std::uint64_t granted_caps(const fi_info& hints, const Kind& kind);
inline std::uint64_t granted_caps(const fi_info& info)
{
    return granted_caps(info, kind_of(info));
}

inline bool wants_device_memory(const fi_info& info)
{
    return granted_caps(info) & FI_HMEM;
}

// 0 is best effort.
std::uint8_t dscp_of(std::uint32_t traffic_class);

// Of an endpoint's or a domain's attributes, which can be met or are null. Empty if there is none.
std::string auth_key_in(const auto* attributes)
{
    if (!attributes || !attributes->auth_key)
        return {};
    return {reinterpret_cast<const char*>(attributes->auth_key), attributes->auth_key_size};
}

} // namespace weft::attr
