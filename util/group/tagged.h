// Tagged sends and receives, as operations of a progress engine.
#pragma once

#include "progress_engine.h"

namespace weft::runtime {

struct Memory {
    const void* start = nullptr;
    std::size_t size = 0;
    const fid_weft_layout* layout = nullptr; // unless it is contiguous
};

void post_send(ProgressEngine& progress, FabricOp& op, const Memory& memory, fi_addr_t to,
               std::uint64_t tag, std::uint64_t data = 0, std::uint64_t flags = 0);
void post_receive(ProgressEngine& progress, FabricOp& op, const Memory& memory, fi_addr_t from,
                  std::uint64_t tag, std::uint64_t ignore = 0);

} // namespace weft::runtime
