#include "coll/signature.h"

#include "base/text.h"

#include <array>

namespace weft::coll {

namespace {

constexpr auto kind_names =
    std::to_array<std::string_view>({"barrier", "broadcast", "alltoall", "allreduce", "allgather",
                                     "reduce_scatter", "reduce", "scatter", "gather"});

// libfabric 1.17 does not know the last two.
constexpr auto datatype_names = std::to_array<std::string_view>(
    {"FI_INT8", "FI_UINT8", "FI_INT16", "FI_UINT16", "FI_INT32", "FI_UINT32", "FI_INT64",
     "FI_UINT64", "FI_FLOAT", "FI_DOUBLE", "FI_FLOAT_COMPLEX", "FI_DOUBLE_COMPLEX",
     "FI_LONG_DOUBLE", "FI_LONG_DOUBLE_COMPLEX", "FI_INT128", "FI_UINT128", "FI_FLOAT16",
     "FI_BFLOAT16"});

constexpr auto op_names =
    std::to_array<std::string_view>({"FI_MIN", "FI_MAX", "FI_SUM", "FI_PROD", "FI_LOR", "FI_LAND",
                                     "FI_BOR", "FI_BAND", "FI_LXOR", "FI_BXOR"});

std::string_view name_in(std::span<const std::string_view> names, std::size_t index,
                         std::string_view otherwise)
{
    return index < names.size() ? names[index] : otherwise;
}

} // namespace

Signature Signature::of_any(const Call& call, Rank members)
{
    const bool is_even = call.blocks.is_even() && call.result_blocks.is_even();
    std::uint64_t size = call.size + call.blocks.size(0);
    std::uint64_t rest = call.datatype == Call::own_reducer ? mix(0, call.reducer.element_size) : 0;
    if (!is_even) {
        // Those of an all-to-all differ from member to member, and are checked by a sum.
        size = call.kind == Kind::alltoall ? 0 : call.blocks.start(members);
        for (Rank rank = 0; rank < members && call.kind != Kind::alltoall; ++rank)
            rest = mix(rest, call.blocks.size(rank));
    }
    return {size,
            {call.kind, call.datatype, call.op, is_even ? even : uneven,
             call.root ^ static_cast<std::uint32_t>(rest)}};
}

std::string Signature::text() const
{
    std::string text{
        name_in(kind_names, static_cast<std::size_t>(brief.kind), "something unknown")};
    if (brief.kind == Kind::barrier)
        return text;

    const std::size_t element_size = size_of_datatype(brief.datatype);
    const std::string_view elements = name_in(datatype_names, brief.datatype, "bytes");
    if (brief.form == even || brief.kind != Kind::alltoall)
        text += concat(" of ", size / std::max<std::size_t>(element_size, 1), " ", elements);
    else
        text += concat(" of ", elements);
    if (reduces(brief.kind))
        text += concat(" with ", name_in(op_names, brief.op, "a reducer of its own"));
    if (brief.form != even)
        text += " in counts for each member";
    if (brief.form != even || element_size == 0)
        text += concat(" (the rest hashes to ", hex(brief.detail), ")");
    else if (has_root(brief.kind))
        text += concat(" with the root ", brief.detail);
    return text;
}

} // namespace weft::coll
