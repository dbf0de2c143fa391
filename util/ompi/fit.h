// Open MPI's inner structures differ between releases, and between builds of one release.
#pragma once

#include <string>

namespace weft::ompi {

// Why these components cannot work in the running Open MPI. Empty if they can.
std::string misfit();

} // namespace weft::ompi
