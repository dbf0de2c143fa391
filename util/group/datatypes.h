// Elements and operators in libfabric's terms.
#pragma once

#include <weft/group/element.h>

#include <rdma/fi_ext_weft.h>

#include <optional>
#include <string>

namespace weft::runtime {

// 0 unless it is the type of a number.
std::size_t size_of(DataType type);

// Says why that type cannot be reduced with that operator, if so.
std::optional<std::string> why_not_reducible(DataType type, Op op);
// Throws in that case.
void choose_reduction(fi_weft_collective& call, DataType type, Op op);

// Sets the call's datatype and count. Elements that are no numbers count as bytes.
void choose_elements(fi_weft_collective& call, DataType type, std::size_t bytes);
// Such as "4 float32 with sum".
std::string describe_reduction(const fi_weft_call& call);

// Whether what was sent as one may be received as the other. Bytes pass for anything.
bool are_compatible(DataType one, DataType other);

} // namespace weft::runtime
