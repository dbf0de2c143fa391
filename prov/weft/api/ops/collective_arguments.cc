#include "api/ops/collective_arguments.h"

#include "api/ext/layout_handle.h"

namespace weft {

namespace {

std::size_t bytes_for(std::size_t count, std::size_t each, std::size_t besides = 0)
{
    std::size_t size = 0;
    if (__builtin_mul_overflow(count, each, &size) || size > max_message_size - besides)
        [[unlikely]]
        throw Error(FI_EMSGSIZE, "a collective's buffer cannot have more than ", max_message_size,
                    " bytes");
    return size + besides;
}

void choose_elements(coll::Args& args, const fi_weft_collective& given)
{
    if (const fi_weft_reducer* own = given.reducer; own && coll::reduces(args.coll)) {
        if (!own->reduce || own->element_size == 0)
            throw Error(FI_EINVAL, "a reducer needs a function and the size of an element");
        args.datatype = args.op = coll::Args::user_defined;
        args.reducer = {nullptr, own->reduce, own->arg, own->element_size};
        return;
    }

    const auto datatype = load<unsigned>(&given.datatype);
    args.datatype = static_cast<std::uint8_t>(datatype);
    args.reducer.element_size = size_of_datatype(datatype);
    if (args.reducer.element_size == 0)
        throw Error(FI_EOPNOTSUPP, "collectives do not take the datatype ", datatype);
    if (!coll::reduces(args.coll))
        return;

    const auto op = load<unsigned>(&given.op);
    args.op = static_cast<std::uint8_t>(op);
    args.reducer.kernel = find_kernel(datatype, op);
    if (!args.reducer.kernel)
        throw Error(FI_EOPNOTSUPP, "the operation ", op, " cannot reduce the datatype ", datatype);
}

coll::Blocks blocks_for(const std::size_t* counts, std::size_t count, std::size_t element_size,
                        coll::Rank members)
{
    if (!counts) {
        bytes_for(members, bytes_for(count, element_size));
        return coll::Blocks{count * element_size};
    }
    std::vector<std::size_t> starts(members + 1);
    for (coll::Rank rank = 0; rank < members; ++rank)
        starts[rank + 1] = bytes_for(counts[rank], element_size, starts[rank]);
    return coll::Blocks{std::move(starts)};
}

// One of the two buffers, as the arguments have it.
struct Argument {
    const char* name;
    const void* start;
    const fid_weft_layout* layout;
    IovBuffer* pieces;
    bool is_written;

    // `generic` gets a generic datatype, if the buffer needs one.
    coll::BufferRef as_buffer(std::size_t size, std::unique_ptr<GenericDatatype>& generic) const
    {
        std::size_t available = size;
        if (layout) [[unlikely]] {
            generic = LayoutHandle::for_use(layout, is_written).at(start);
            available = layout->size;
        } else if (pieces) [[unlikely]] {
            generic = std::move(pieces->generic);
            available = pieces->size;
        }
        if (available != size)
            throw Error(FI_EINVAL, "the ", name, " has ", available,
                        " bytes, and the collective needs ", size);
        if (!start && size > 0)
            throw Error(FI_EINVAL, "the ", name, " is null");
        return generic ? coll::BufferRef{*generic} : coll::BufferRef{start};
    }
};

// How much of each buffer this member uses. Empty for one that it has no use for.
struct Sizes {
    std::optional<std::size_t> source;
    std::optional<std::size_t> result;
};

Sizes sizes_for(const coll::Args& args, const coll::Group& group)
{
    const std::size_t own = args.blocks.size(group.self());
    const std::size_t all = args.blocks.start(group.size());
    const auto at_root = [&](std::size_t size) {
        return group.self() == args.root ? std::optional{size} : std::nullopt;
    };
    switch (args.coll) {
    case FI_BROADCAST:
        return {std::nullopt, args.size};
    case FI_ALLREDUCE:
        return {args.size, args.size};
    case FI_REDUCE:
        return {args.size, at_root(args.size)};
    case FI_ALLTOALL:
        return {all, args.result_blocks.start(group.size())};
    case FI_ALLGATHER:
        return {own, all};
    case FI_GATHER:
        return {own, at_root(all)};
    case FI_REDUCE_SCATTER:
        return {all, own};
    case FI_SCATTER:
        return {at_root(all), own};
    default:
        return {};
    }
}

void choose_buffers(coll::Args& args, const fi_weft_collective& given, const coll::Group& group,
                    IovBuffer* pieces)
{
    const Sizes sizes = sizes_for(args, group);
    const bool is_written = args.coll != FI_BROADCAST || group.self() != args.root;
    const Argument source{"buffer", given.buf, given.layout, pieces, false};
    const Argument result{"result", given.result, given.result_layout,
                          pieces ? pieces + 1 : nullptr, is_written};

    if (!sizes.source || !sizes.result || source.start != result.start || !source.start) {
        if (sizes.source)
            args.source = source.as_buffer(*sizes.source, args.source_generic);
        if (sizes.result)
            args.result = result.as_buffer(*sizes.result, args.result_generic);
        if (args.coll == FI_BROADCAST)
            args.source = args.result;
        return;
    }

    // In place, the larger buffer counts. A block keeps its position there, unless it is reduced.
    if (source.layout != result.layout)
        throw Error(FI_EINVAL, "in place, the buffer and the result need the same layout");
    const std::size_t own_start = args.blocks.start(group.self());
    const Argument whole =
        *sizes.source > *sizes.result
            ? Argument{source.name, source.start, source.layout, source.pieces, true}
            : result;
    const coll::BufferRef both =
        whole.as_buffer(std::max(*sizes.source, *sizes.result), args.result_generic);
    args.source = both + (args.coll == FI_ALLGATHER || args.coll == FI_GATHER ? own_start : 0);
    args.result = both + (args.coll == FI_SCATTER ? own_start : 0);
}

} // namespace

void parse_collective(coll::Args& args, const fi_weft_collective& given, const coll::Group& group,
                      IovBuffer* pieces)
{
    const auto kind = load<unsigned>(&given.coll);
    if (kind > FI_GATHER)
        throw Error(FI_EOPNOTSUPP, "there is no collective ", kind);
    args.coll = static_cast<std::uint8_t>(kind);
    args.context = given.context;
    if (args.coll == FI_BARRIER)
        return;

    if (coll::has_root(args.coll)) {
        const std::optional<coll::Rank> root = group.rank_of(given.root_addr);
        if (!root)
            throw Error(FI_EINVAL, "the root's address ", given.root_addr, " is no member's");
        args.root = *root;
    }
    choose_elements(args, given);

    const std::size_t element_size = args.reducer.element_size;
    // Pieces tell only the length of the whole buffer.
    const std::size_t count =
        pieces && args.coll == FI_ALLTOALL ? given.count / group.size() : given.count;
    if (args.coll == FI_BROADCAST || args.coll == FI_ALLREDUCE || args.coll == FI_REDUCE)
        args.size = bytes_for(count, element_size);
    else
        args.blocks = blocks_for(given.counts, count, element_size, group.size());
    if (args.coll == FI_ALLTOALL) {
        if (!given.counts != !given.result_counts)
            throw Error(FI_EINVAL, "an all-to-all needs both lists of counts, or neither");
        args.result_blocks = blocks_for(given.result_counts, count, element_size, group.size());
    }
    choose_buffers(args, given, group, pieces);
}

} // namespace weft
