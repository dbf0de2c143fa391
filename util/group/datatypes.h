// Elements and operators in libfabric's terms.
#pragma once

#include <weft/group/element.h>

#include <rdma/fi_ext_weft.h>

#include <optional>
#include <string>

namespace weft::runtime {

// What announces the sizes of a collective travels as this. No data does, so the provider tells the
// two apart.
inline constexpr fi_datatype header_datatype = FI_UINT128;
inline constexpr std::size_t header_element_size = 16;

// 0 unless it is the type of a number.
std::size_t size_of(DataType type);

// Says why that type cannot be reduced with that operator, if so.
std::optional<std::string> why_not_reducible(DataType type, Op op);
// Throws in that case.
void choose_reduction(fi_weft_collective& call, DataType type, Op op);

// Sets the call's datatype and count. Elements that are no numbers count as bytes.
void choose_elements(fi_weft_collective& call, DataType type, std::size_t bytes);
// Such as "4 float32", or "4 float32 with sum". A call with counts has no size to show.
std::string describe_elements(const fi_weft_call& call);

// Whether what was sent as one may be received as the other. Bytes pass for anything.
bool are_compatible(DataType one, DataType other);

} // namespace weft::runtime
