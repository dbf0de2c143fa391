// What weft does about the MPI library that may be calling fi_getinfo. An MPI takes any provider
// that suits it, and some of their paths compute wrong values or crash on every provider.
#pragma once

#include <rdma/fabric.h>

#include <cstdint>

namespace weft {

// False for an MPI library that is to take another path. For Open MPI, it also puts in force what
// keeps its reductions and accumulates right.
bool serves_caller(std::uint32_t version, const fi_info* hints_or_null);

// The capabilities that this caller asks for and must not have.
std::uint64_t withheld_caps(const fi_info& hints);

// False for a caller that is not to see a PCI address in the `nic`.
bool may_show_pci_address(const fi_info& hints);

} // namespace weft
