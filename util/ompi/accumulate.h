// MPI's atomic calls. weft's atomics serve every element that they can. The others, which are pairs
// and those at odd addresses, are read and written back under a lock of the target's.
#pragma once

#include "window.h"

namespace weft::ompi {

struct Accumulation {
    Data operands; // empty for MPI_NO_OP
    Data result;   // empty unless it fetches
    Data target;
    MPI_Op op;                       // MPI_REPLACE with a comparand
    const void* comparand = nullptr; // for MPI_Compare_and_swap
};

// Returns null if it has completed already.
Held<Transfer> accumulate(Window& window, int rank, const Accumulation& call);

} // namespace weft::ompi
