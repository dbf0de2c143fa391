#pragma once

#include <rdma/fabric.h>

#include <cstdint>

namespace weft {

int getinfo(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
            const fi_info* hints, fi_info** info);

} // namespace weft
