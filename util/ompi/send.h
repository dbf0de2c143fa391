// The pml's sends.
#pragma once

#include "open_mpi.h"

namespace weft::ompi {

void offer_sends(mca_pml_base_module_t& module);
void free_spare_sends();

} // namespace weft::ompi
