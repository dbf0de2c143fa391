// The pml's receives.
#pragma once

#include "open_mpi.h"

namespace weft::ompi {

void offer_receives(mca_pml_base_module_t& module);
void free_spare_receives();

} // namespace weft::ompi
