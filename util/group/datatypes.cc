#include "datatypes.h"

#include "text.h"

namespace weft::runtime {

namespace {

struct Traits {
    std::size_t size;
    fi_datatype datatype;
};

// libfabric 1.17's headers lack the names, but weft takes the values in every release.
constexpr auto fi_float16 = static_cast<fi_datatype>(16);
constexpr auto fi_bfloat16 = static_cast<fi_datatype>(17);

// In the order of DataType.
constexpr auto traits = std::to_array<Traits>({{1, FI_UINT8},
                                               {1, FI_INT8},
                                               {2, FI_UINT16},
                                               {2, FI_INT16},
                                               {4, FI_UINT32},
                                               {4, FI_INT32},
                                               {8, FI_UINT64},
                                               {8, FI_INT64},
                                               {2, fi_float16},
                                               {2, fi_bfloat16},
                                               {4, FI_FLOAT},
                                               {8, FI_DOUBLE},
                                               {8, FI_FLOAT_COMPLEX},
                                               {16, FI_DOUBLE_COMPLEX},
                                               {1, FI_UINT8}});
static_assert(traits.size() == static_cast<std::size_t>(DataType::opaque));

// In the order of Op.
constexpr std::array number_ops{FI_SUM, FI_PROD, FI_MIN, FI_MAX, FI_BAND, FI_BOR, FI_BXOR};
constexpr std::array boolean_ops{FI_LOR, FI_LAND, FI_LAND, FI_LOR, FI_LAND, FI_LOR, FI_LXOR};

} // namespace

std::size_t size_of(DataType type)
{
    return type < DataType::opaque ? traits[static_cast<std::size_t>(type)].size : 0;
}

std::optional<std::string> why_not_reducible(DataType type, Op op)
{
    const bool is_integer = type <= DataType::int64 || type == DataType::boolean;
    const Op last = is_integer ? Op::bit_xor : type <= DataType::float64 ? Op::max : Op::product;
    if (size_of(type) > 0 && op <= last)
        return std::nullopt;
    return concat(type, " cannot be reduced with ", op);
}

void choose_reduction(fi_weft_collective& call, DataType type, Op op)
{
    if (const auto error = why_not_reducible(type, op))
        throw Error(Cause::unsupported, *error);
    call.datatype = traits[static_cast<std::size_t>(type)].datatype;
    call.op = (type == DataType::boolean ? boolean_ops : number_ops)[static_cast<std::size_t>(op)];
}

void choose_elements(fi_weft_collective& call, DataType type, std::size_t bytes)
{
    const Traits& element = traits[size_of(type) > 0 ? static_cast<std::size_t>(type) : 0];
    call.datatype = element.datatype;
    call.count = bytes / element.size;
}

std::string describe_elements(const fi_weft_call& call)
{
    const auto* element = std::ranges::find(traits, call.datatype, &Traits::datatype);
    if (element == traits.end())
        return concat(call.size, " bytes with a callable");
    const bool may_have_counts = call.coll == FI_ALLTOALL || call.coll == FI_REDUCE_SCATTER;
    const std::string count =
        call.size == 0 && may_have_counts ? "" : concat(call.size / element->size, " ");
    const auto type = static_cast<DataType>(element - traits.begin());
    if (call.op == FI_NOOP)
        return concat(count, type);
    const auto* op = std::ranges::find(number_ops, call.op);
    if (op == number_ops.end())
        return concat(count, "bool with ",
                      call.op == FI_LOR    ? "or"
                      : call.op == FI_LAND ? "and"
                                           : "xor");
    return concat(count, type, " with ", static_cast<Op>(op - number_ops.begin()));
}

bool are_compatible(DataType one, DataType other)
{
    const auto is_bytes = [](DataType type) {
        return type <= DataType::int8 || type == DataType::opaque;
    };
    return one == other || is_bytes(one) || is_bytes(other);
}

} // namespace weft::runtime
