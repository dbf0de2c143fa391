// Collectives with a block for each rank, whose sizes all ranks know.
#pragma once

#include "communicator.h"

namespace weft::runtime {

// Throws unless the buffers and the counts fit each other.
void check_blocks(const Communicator& comm, const detail::Blocks& blocks);

// The blocks must last until it ends.
Task exchange_blocks(Communicator& comm, const detail::Blocks& blocks);

} // namespace weft::runtime
