// The pml's receives.
#pragma once

#include "open_mpi.h"

namespace weft::ompi {

void offer_receives(mca_pml_base_module_t& module);
void free_spare_receives();

// ---- What their short paths need too

int cancel_receive(MPI_Request handle, int);
void describe_failure(MPI_Status& status, int fabric_error, int source, int tag);
void give_status(const MPI_Status& status, MPI_Status* result);

} // namespace weft::ompi
