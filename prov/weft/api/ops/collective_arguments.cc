#include "api/ops/collective_arguments.h"

#include "api/ext/layout_handle.h"

namespace weft {

namespace {

using coll::Kind;

std::size_t bytes_for(std::size_t count, std::size_t each, std::size_t besides = 0)
{
    std::size_t size = 0;
    if (__builtin_mul_overflow(count, each, &size) || size > max_message_size - besides)
        [[unlikely]]
        throw Error(FI_EMSGSIZE, "a collective's buffer cannot have more than ", max_message_size,
                    " bytes");
    return size + besides;
}

void choose_elements(coll::Call& call, const fi_weft_collective& arguments)
{
    if (const fi_weft_reducer* own = arguments.reducer; own && reduces(call.kind)) {
        if (!own->reduce || own->element_size == 0)
            throw Error(FI_EINVAL, "a reducer needs a function and the size of an element");
        call.datatype = call.op = coll::Call::own_reducer;
        call.reducer = {nullptr, own->reduce, own->arg, own->element_size};
        return;
    }

    const auto datatype = load<unsigned>(&arguments.datatype);
    call.datatype = static_cast<std::uint8_t>(datatype);
    call.reducer.element_size = size_of_datatype(datatype);
    if (call.reducer.element_size == 0)
        throw Error(FI_EOPNOTSUPP, "collectives do not take the datatype ", datatype);
    if (!reduces(call.kind))
        return;

    const auto op = load<unsigned>(&arguments.op);
    call.op = static_cast<std::uint8_t>(op);
    call.reducer.kernel = find_kernel(datatype, op);
    if (!call.reducer.kernel)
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
    GivenBuffer* pieces;
    bool is_written;

    // `generic` gets any that it needs.
    coll::Operand as_operand(std::size_t size, std::unique_ptr<GenericDatatype>& generic) const
    {
        std::size_t given = size;
        if (layout) [[unlikely]] {
            generic = LayoutHandle::for_use(layout, is_written).at(start);
            given = layout->size;
        } else if (pieces) [[unlikely]] {
            generic = std::move(pieces->generic);
            given = pieces->size;
        }
        if (given != size)
            throw Error(FI_EINVAL, "the ", name, " has ", given,
                        " bytes, and the collective needs ", size);
        if (!start && size > 0)
            throw Error(FI_EINVAL, "the ", name, " is null");
        return generic ? coll::Operand{*generic} : coll::Operand{start};
    }
};

// How much of each buffer this member uses. Empty for one that it has no use for.
struct Sizes {
    std::optional<std::size_t> source;
    std::optional<std::size_t> result;
};

Sizes sizes_for(const coll::Call& call, const coll::Group& group)
{
    const std::size_t own = call.blocks.size(group.self());
    const std::size_t all = call.blocks.start(group.size());
    const auto at_root = [&](std::size_t size) {
        return group.self() == call.root ? std::optional{size} : std::nullopt;
    };
    switch (call.kind) {
    case Kind::barrier:
        break;
    case Kind::broadcast:
        return {std::nullopt, call.size};
    case Kind::allreduce:
        return {call.size, call.size};
    case Kind::reduce:
        return {call.size, at_root(call.size)};
    case Kind::alltoall:
        return {all, call.result_blocks.start(group.size())};
    case Kind::allgather:
        return {own, all};
    case Kind::gather:
        return {own, at_root(all)};
    case Kind::reduce_scatter:
        return {all, own};
    case Kind::scatter:
        return {at_root(all), own};
    }
    return {};
}

void choose_operands(coll::Call& call, const fi_weft_collective& arguments,
                     const coll::Group& group, GivenBuffer* pieces)
{
    const Sizes sizes = sizes_for(call, group);
    const bool is_written = call.kind != Kind::broadcast || group.self() != call.root;
    const Argument source{"buffer", arguments.buf, arguments.layout, pieces, false};
    const Argument result{"result", arguments.result, arguments.result_layout,
                          pieces ? pieces + 1 : nullptr, is_written};

    if (!sizes.source || !sizes.result || source.start != result.start || !source.start) {
        if (sizes.source)
            call.source = source.as_operand(*sizes.source, call.source_generic);
        if (sizes.result)
            call.result = result.as_operand(*sizes.result, call.result_generic);
        if (call.kind == Kind::broadcast)
            call.source = call.result;
        return;
    }

    // In place, the larger buffer counts. A block stays where it is in that, but for a reduced one.
    if (source.layout != result.layout)
        throw Error(FI_EINVAL, "in place, the buffer and the result need the same layout");
    const std::size_t own_start = call.blocks.start(group.self());
    const Argument whole =
        *sizes.source > *sizes.result
            ? Argument{source.name, source.start, source.layout, source.pieces, true}
            : result;
    const coll::Operand both =
        whole.as_operand(std::max(*sizes.source, *sizes.result), call.result_generic);
    call.source =
        both + (call.kind == Kind::allgather || call.kind == Kind::gather ? own_start : 0);
    call.result = both + (call.kind == Kind::scatter ? own_start : 0);
}

} // namespace

void describe_collective(coll::Call& call, const fi_weft_collective& arguments,
                         const coll::Group& group, GivenBuffer* pieces)
{
    const auto kind = load<unsigned>(&arguments.coll);
    if (kind > FI_GATHER)
        throw Error(FI_EOPNOTSUPP, "there is no collective ", kind);
    call.kind = static_cast<Kind>(kind);
    call.context = arguments.context;
    if (call.kind == Kind::barrier)
        return;

    if (has_root(call.kind)) {
        const std::optional<coll::Rank> root = group.rank_of(arguments.root_addr);
        if (!root)
            throw Error(FI_EINVAL, "the root's address ", arguments.root_addr, " is no member's");
        call.root = *root;
    }
    choose_elements(call, arguments);

    const std::size_t element_size = call.reducer.element_size;
    // Pieces tell only the length of the whole buffer.
    const std::size_t count =
        pieces && call.kind == Kind::alltoall ? arguments.count / group.size() : arguments.count;
    if (call.kind == Kind::broadcast || call.kind == Kind::allreduce || call.kind == Kind::reduce)
        call.size = bytes_for(count, element_size);
    else
        call.blocks = blocks_for(arguments.counts, count, element_size, group.size());
    if (call.kind == Kind::alltoall) {
        if (!arguments.counts != !arguments.result_counts)
            throw Error(FI_EINVAL, "an all-to-all needs both lists of counts, or neither");
        call.result_blocks = blocks_for(arguments.result_counts, count, element_size, group.size());
    }
    choose_operands(call, arguments, group, pieces);
}

} // namespace weft
