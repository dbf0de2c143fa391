// weft's counters as MPI_T's performance variables.
#pragma once

#include "open_mpi.h"

namespace weft::ompi {

void register_counters(const mca_base_component_t& component);

} // namespace weft::ompi
