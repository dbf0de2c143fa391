// An allgather of secrets through a store that anybody may read.
#pragma once

#include <weft/group/store.h>

#include <chrono>
#include <span>

namespace weft::runtime {

void allgather_through(Store& store, int rank, std::span<const std::byte> own,
                       std::span<std::byte> all, std::chrono::milliseconds timeout);

} // namespace weft::runtime
