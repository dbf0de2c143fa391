// Values that programs still pass, and that the headers of libfabric 2 have dropped or warn of.
#pragma once

#include <cstdint>

namespace weft::legacy {

inline constexpr int mr_basic = 1 << 0;                         // FI_MR_BASIC
inline constexpr int mr_scalable = 1 << 1;                      // FI_MR_SCALABLE
inline constexpr std::uint64_t order_strict = 0x1ff;            // FI_ORDER_STRICT
inline constexpr std::uint64_t reg_mr = std::uint64_t{1} << 59; // FI_REG_MR
inline constexpr std::uint32_t prov_specific = 1U << 31;        // FI_PROV_SPECIFIC

} // namespace weft::legacy
