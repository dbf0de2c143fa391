// Messages and RMA through layouts.
#pragma once

#include <rdma/fi_ext_weft.h>

#include <cstdint>

namespace weft {

ssize_t send_strided(fid_ep* handle, const fi_weft_msg* msg, std::uint64_t flags);
ssize_t receive_strided(fid_ep* handle, const fi_weft_msg* msg, std::uint64_t flags);
template <std::uint64_t direction> // FI_READ or FI_WRITE
ssize_t access_strided(fid_ep* handle, const fi_weft_rma* rma, std::uint64_t flags);

} // namespace weft
