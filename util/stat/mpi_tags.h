// What the MPI libraries keep in the bits of a libfabric tag.
#pragma once

#include "sample.h"

namespace weft::stat {

// Those that hold the program's tag, with the bit that marks the library's own.
std::uint64_t own_bits_of(Mpi mpi);
bool accepts_any_tag(const Waiting& receive);

// The collective that an MPI library has made a message for.
struct MpiCollective {
    // Such as "MPI_Barrier on MPI_COMM_WORLD".
    [[nodiscard]] std::string text() const;

    const char* name;
    std::uint64_t communicator;
    bool is_blocking;
};

// Empty for the program's own messages.
std::optional<MpiCollective> collective_behind(const Waiting& waiting, Mpi mpi);

std::string communicator_name(std::uint64_t id);

} // namespace weft::stat
