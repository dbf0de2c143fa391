// Tagged sends and receives, as transfers of a reactor.
#pragma once

#include "reactor.h"

namespace weft::runtime {

struct Memory {
    const void* start = nullptr;
    std::size_t size = 0;
    const fid_weft_layout* layout = nullptr; // unless it is contiguous
};

void post_send(Reactor& reactor, Transfer& transfer, const Memory& memory, fi_addr_t to,
               std::uint64_t tag, std::uint64_t data = 0, std::uint64_t flags = 0);
void post_receive(Reactor& reactor, Transfer& transfer, const Memory& memory, fi_addr_t from,
                  std::uint64_t tag, std::uint64_t ignore = 0);

} // namespace weft::runtime
