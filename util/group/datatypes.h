// Elements and operators in libfabric's terms.
#pragma once

#include <weft/group/element.h>

#include <rdma/fi_ext_weft.h>

#include <optional>
#include <string>

namespace weft::runtime {

// 0 unless it is the type of a number.
std::size_t size_of(DataType type);

// Why that cannot be done, if so.
std::optional<std::string> objection_to_reducing(DataType type, Op op);
// Throws that objection.
void choose_reduction(fi_weft_collective& call, DataType type, Op op);

// Whether what was sent as one may be received as the other. Bytes pass for anything.
bool are_compatible(DataType one, DataType other);

} // namespace weft::runtime
