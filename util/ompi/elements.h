// MPI's predefined datatypes and operations, as libfabric's.
#pragma once

#include <rdma/fi_domain.h>

#include <optional>

#include "open_mpi.h"

namespace weft::ompi {

// Needs Open MPI's datatypes to be ready.
void learn_datatypes();

// Empty for one that weft cannot compute with.
std::optional<fi_datatype> fabric_datatype(MPI_Datatype type);
std::optional<fi_op> fabric_op(MPI_Op op);

struct Element {
    fi_datatype datatype;
    std::size_t size;
    std::size_t alignment;
};

// For one that fabric_datatype() has given.
const Element& element_of(fi_datatype type);

} // namespace weft::ompi
