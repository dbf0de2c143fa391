#include "coll/signature.h"

#include "base/text.h"

namespace weft::coll {
namespace {

constexpr auto collective_names =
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

Signature Signature::of_any(const Args& args, Rank members)
{
    const bool is_even = args.blocks.is_even() && args.result_blocks.is_even();
    std::uint64_t size = args.size + args.blocks.size(0);
    std::uint64_t rest =
        args.datatype == Args::user_defined ? mix(0, args.reducer.element_size) : 0;
    if (!is_even) {
        // The counts of an all-to-all differ from member to member, and are checked by a sum.
        size = args.coll == FI_ALLTOALL ? 0 : args.blocks.start(members);
        for (Rank rank = 0; rank < members && args.coll != FI_ALLTOALL; ++rank)
            rest = mix(rest, args.blocks.size(rank));
    }
    return {size,
            {args.coll, args.datatype, args.op, is_even ? Form::even_blocks : Form::uneven_blocks,
             args.root ^ static_cast<std::uint32_t>(rest)}};
}

std::string Signature::text() const
{
    std::string text{name_in(collective_names, header.coll, "something unknown")};
    if (header.coll == FI_BARRIER)
        return text;

    const std::size_t element_size = size_of_datatype(header.datatype);
    const std::string_view elements = name_in(datatype_names, header.datatype, "bytes");
    if (header.form == Form::even_blocks || header.coll != FI_ALLTOALL)
        text += concat(" of ", size / std::max<std::size_t>(element_size, 1), " ", elements);
    else
        text += concat(" of ", elements);
    if (reduces(header.coll))
        text += concat(" with ", name_in(op_names, header.op, "a reducer of its own"));
    if (header.form != Form::even_blocks)
        text += " in counts for each member";
    if (header.form != Form::even_blocks || element_size == 0)
        text += concat(" (the rest hashes to ", hex(header.root), ")");
    else if (has_root(header.coll))
        text += concat(" with the root ", header.root);
    return text;
}

fi_weft_call Signature::as_call_of(Rank rank, Rank members) const
{
    const bool is_even = header.form == Form::even_blocks;
    const bool has_datatype = size_of_datatype(header.datatype) > 0;
    const bool is_root_known =
        has_root(header.coll) && is_even && has_datatype && header.root < members;
    return {rank < members ? static_cast<int>(rank) : -1,
            header.coll <= FI_GATHER ? static_cast<fi_collective_op>(header.coll) : FI_BARRIER,
            is_root_known ? static_cast<int>(header.root) : -1,
            has_datatype ? static_cast<fi_datatype>(header.datatype) : FI_VOID,
            header.op < op_names.size() ? static_cast<fi_op>(header.op) : FI_NOOP,
            is_even ? size : 0};
}

} // namespace weft::coll
