// The short paths of MPI_Recv, MPI_Irecv, MPI_Wait and MPI_Waitall, for a sole thread that receives
// plain data from a source whose address is known. They pass all else on.
#pragma once

#include "open_mpi.h"

namespace weft::ompi {

// The module must have its receives already.
void add_short_receives(mca_pml_base_module_t& module);
void remove_short_receives();

} // namespace weft::ompi
