// What weft offers, and checking an application's hints against that.
#pragma once

#include <rdma/fabric.h>

#include <cstdint>
#include <optional>
#include <string>

namespace weft::offer {

inline constexpr std::uint64_t reach = FI_LOCAL_COMM | FI_REMOTE_COMM;
inline constexpr std::uint64_t primary_caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV;
inline constexpr std::uint64_t tx_caps = FI_MSG | FI_TAGGED | FI_SEND;
inline constexpr std::uint64_t rx_caps = primary_caps | FI_RECV | FI_MULTI_RECV | FI_SOURCE;
inline constexpr std::uint64_t caps = tx_caps | rx_caps | reach;

inline constexpr std::uint64_t completion_levels =
    FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
inline constexpr std::uint64_t tx_op_flags = FI_COMPLETION | FI_INJECT | completion_levels;
inline constexpr std::uint64_t rx_op_flags = FI_COMPLETION | FI_MULTI_RECV;
inline constexpr std::uint64_t order = FI_ORDER_SAS;

inline constexpr std::uint32_t protocol = FI_PROV_SPECIFIC | 0x776674; // "wft"
inline constexpr std::size_t default_queue_size = 65536;
inline constexpr std::size_t largest_queue_size = 1 << 24;
inline constexpr std::size_t objects_per_domain = 65536;
inline constexpr std::size_t error_text_size = 1024;

// The first field of `hints` that weft cannot meet, with both values. Addresses are not looked at.
std::optional<std::string> find_unmet(const fi_info& hints);

// The capabilities that `hints`, which can be met, come to.
std::uint64_t granted_caps(const fi_info& hints);

} // namespace weft::offer
