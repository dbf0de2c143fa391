#include "collectives.h"

#include "datatypes.h"
#include "errors.h"
#include "messages.h"
#include "text.h"

namespace weft::runtime {

namespace {

// What one rank tells the others before a collective whose sizes they cannot know.
struct Metadata {
    std::uint64_t bytes;   // that it has for the reader, or for a broadcast has room for
    std::uint64_t largest; // that it has for any rank
    std::uint64_t limit;
    std::uint64_t element_size; // of its target
    std::int32_t root;
    std::uint8_t kind;
    DataType type;
    std::uint8_t can_resize;
    std::array<std::uint8_t, 9> unused{};
};
static_assert(std::has_unique_object_representations_v<Metadata> &&
              sizeof(Metadata) % header_element_size == 0);
using MetadataList = std::vector<Metadata>;

Metadata metadata_for(const Communicator& comm, fi_collective_op kind, Root root, std::size_t bytes,
                      const detail::Target& target)
{
    return {bytes,
            bytes,
            comm.options().max_bytes,
            target.buffer.element_size,
            root.value_or(-1),
            static_cast<std::uint8_t>(kind),
            target.buffer.type,
            target.resize != nullptr};
}

std::string describe(const Metadata& metadata)
{
    if (metadata.kind == FI_BROADCAST)
        return concat("a broadcast from rank ", metadata.root);
    if (metadata.kind == FI_GATHER)
        return concat("a gather at rank ", metadata.root);
    return metadata.kind == FI_ALLGATHER ? "an allgather" : "an all-to-all";
}

[[noreturn]] void throw_mismatch(Cause cause, int one, const std::string& what_one_does, int other,
                                 const std::string& what_other_does)
{
    throw Error(
        cause, concat("rank ", one, " ", what_one_does, ", and rank ", other, " ", what_other_does),
        {one, other});
}

// For an all-to-all `own` has an element for each rank, and otherwise one for all.
Task exchange_metadata(Communicator& comm, const MetadataList& own, MetadataList& all)
{
    all.resize(static_cast<std::size_t>(comm.size()));
    fi_weft_collective call =
        call_on_bytes(own.front().kind == FI_ALLTOALL ? FI_ALLTOALL : FI_ALLGATHER,
                      sizeof(Metadata) / header_element_size);
    call.datatype = header_datatype;
    call.buf = own.data();
    call.result = all.data();
    co_await comm.collective(call);

    for (int rank = 0; rank < comm.size(); ++rank) {
        const Metadata& metadata = all[rank];
        if (metadata.kind != all[0].kind || metadata.root != all[0].root)
            throw_mismatch(Cause::mismatch, 0, "has started " + describe(all[0]), rank,
                           describe(metadata));
    }
}

MetadataList::const_iterator strictest_in(const MetadataList& all)
{
    return std::ranges::min_element(all, {}, &Metadata::limit);
}

void check_limit(const MetadataList& all, int sender, MetadataList::const_iterator strictest)
{
    const std::size_t bytes = std::max(all[sender].bytes, all[sender].largest);
    if (bytes > strictest->limit)
        throw Error(Cause::too_large,
                    concat("rank ", sender, " has ", bytes, " bytes to send, and rank ",
                           strictest - all.begin(), " takes at most ", strictest->limit,
                           " (max_bytes)"),
                    {sender});
}

void check_fit(const MetadataList& all, int sender, int receiver)
{
    const Metadata& sent = all[sender];
    const Metadata& place = all[receiver];
    const auto refuse = [&](const auto&... expected) {
        throw_mismatch(Cause::mismatch, sender, concat("has ", sent.bytes, " bytes of ", sent.type),
                       receiver, concat("expects ", expected...));
    };
    if (!are_compatible(sent.type, place.type))
        refuse(place.type);
    if (!place.can_resize && sent.bytes != place.bytes)
        refuse(place.bytes, " bytes");
    if (place.element_size == 0 || sent.bytes % place.element_size != 0)
        refuse("elements of ", place.element_size, " bytes");
}

// Returns the size of each rank's part.
std::vector<std::size_t> parts_in(const MetadataList& all)
{
    std::vector<std::size_t> sizes;
    const auto strictest = strictest_in(all);
    for (int rank = 0; rank < std::ssize(all); ++rank) {
        check_limit(all, rank, strictest);
        check_fit(all, rank, 0);
        check_fit(all, 0, rank);
        sizes.push_back(all[rank].bytes);
    }
    return sizes;
}

void make_room_for_parts(detail::Target& target, const std::vector<std::size_t>& sizes)
{
    target.starts->assign(1, 0);
    for (const std::size_t size : sizes)
        target.starts->push_back(target.starts->back() + size);
    make_room(target, target.starts->back());
}

// The other ranks count on this one by now, so if it cannot go on, the group cannot.
Task move_data(Communicator& comm, fi_weft_collective call, const detail::Buffer* source,
               const detail::Buffer& result)
try {
    co_await comm.collective(call, source, &result);
} catch (const Error& error) {
    if (error.ranks().empty())
        comm.fail(error_at(comm.rank()));
    comm.throw_if_failed();
    throw;
}

// A broadcast whose receivers take the root's size starts with this.
struct BroadcastHeader {
    Task exchange(Communicator& comm, int root)
    {
        fi_weft_collective call = call_on_bytes(FI_BROADCAST, 1, root);
        call.datatype = header_datatype;
        call.result = this;
        return comm.collective(call);
    }

    bool fits(const detail::Buffer& buffer, std::size_t max_bytes) const
    {
        return are_compatible(type, buffer.type) && bytes % buffer.element_size == 0 &&
               bytes <= max_bytes;
    }

    std::uint64_t bytes;
    DataType type;
    std::array<std::uint8_t, 7> unused{};
};
static_assert(sizeof(BroadcastHeader) == header_element_size);

// For ranks whose values are of different kinds, or do not fit each other.
Task negotiate_broadcast(Communicator& comm, detail::Target& value, int root)
{
    MetadataList own(1, metadata_for(comm, FI_BROADCAST, root, value.buffer.bytes(), value));
    own.front().can_resize = value.resize && comm.rank() != root;
    MetadataList all;
    co_await exchange_metadata(comm, own, all);
    for (int rank = 0; rank < comm.size(); ++rank)
        check_fit(all, root, rank);
    if (std::ranges::any_of(all, &Metadata::can_resize))
        check_limit(all, root, strictest_in(all));

    make_room(value, all[root].bytes);
    co_await move_data(comm, call_on_bytes(FI_BROADCAST, value.buffer.bytes(), root), nullptr,
                       value.buffer);
}

struct GuardedReducer {
    static void reduce(void* values, const void* operands, std::size_t count, void* argument)
    {
        auto& self = *static_cast<GuardedReducer*>(argument);
        try {
            self.reducer.reduce(values, operands, count);
        } catch (...) {
            self.error = std::current_exception();
        }
    }

    detail::Reducer& reducer;
    std::exception_ptr error{};
};

[[noreturn]] void throw_reducer_error(int rank, const std::exception_ptr& own_error)
{
    const std::string text = concat("the reducer has thrown an exception at rank ", rank);
    try {
        if (own_error)
            std::rethrow_exception(own_error);
    } catch (const std::exception& error) {
        throw Error(Cause::bad_data, concat(text, ": ", printable(error.what())), {rank});
    } catch (...) {
    }
    throw Error(Cause::bad_data, text, {rank});
}

} // namespace

fi_weft_collective call_on_bytes(fi_collective_op kind, std::size_t count, Root root)
{
    fi_weft_collective call{};
    call.coll = kind;
    call.count = count;
    call.datatype = FI_UINT8;
    call.root_addr = static_cast<fi_addr_t>(root.value_or(0));
    return call;
}

Task reduce(Communicator& comm, const detail::Buffer& values, Op op, Root root)
{
    fi_weft_collective call = call_on_bytes(root ? FI_REDUCE : FI_ALLREDUCE, values.count, root);
    choose_reduction(call, values.type, op);
    return comm.collective(call, &values, &values);
}

Task reduce(Communicator& comm, const detail::Buffer& values, detail::Reducer& reducer, Root root)
{
    GuardedReducer guarded{reducer};
    const fi_weft_reducer own{GuardedReducer::reduce, &guarded, values.element_size};
    fi_weft_collective call = call_on_bytes(root ? FI_REDUCE : FI_ALLREDUCE, values.count, root);
    call.reducer = &own;
    co_await comm.collective(call, &values, &values);
    if (!reducer.may_throw)
        co_return;

    // What a reducer has left half done may have reached any rank.
    std::int32_t culprit = guarded.error ? comm.rank() : comm.size();
    const detail::Buffer buffer = detail::buffer_of(culprit);
    co_await reduce(comm, buffer, Op::min);
    if (culprit != comm.size())
        throw_reducer_error(culprit, guarded.error);
}

// The provider compares the ranks' calls, and tells all of them if they differ. Only then do the
// ranks have to compare their values themselves.
Task broadcast(Communicator& comm, detail::Target& value, int root)
{
    try {
        BroadcastHeader header{value.buffer.bytes(), value.buffer.type};
        if (value.resize)
            co_await header.exchange(comm, root);
        if (!value.resize || header.fits(value.buffer, comm.options().max_bytes)) {
            make_room(value, header.bytes);
            fi_weft_collective call = call_on_bytes(FI_BROADCAST, header.bytes, root);
            if (!value.resize)
                choose_elements(call, header.type, header.bytes);
            co_await move_data(comm, call, nullptr, value.buffer);
            co_return;
        }
        // This differs from the call of every rank that expects the data.
        co_await header.exchange(comm, root);
    } catch (const ArgumentMismatch&) {
    }
    co_await negotiate_broadcast(comm, value, root);
}

Task gather(Communicator& comm, const detail::Buffer& source, detail::Target& target, Root root)
{
    const fi_collective_op kind = root ? FI_GATHER : FI_ALLGATHER;
    MetadataList own(1, metadata_for(comm, kind, root, source.bytes(), target));
    own.front().type = source.type;
    MetadataList all;
    co_await exchange_metadata(comm, own, all);
    const std::vector<std::size_t> sizes = parts_in(all);

    if (!root || *root == comm.rank())
        make_room_for_parts(target, sizes);
    fi_weft_collective call = call_on_bytes(kind, 0, root);
    call.counts = sizes.data();
    co_await move_data(comm, call, &source, target.buffer);
}

Task alltoall(Communicator& comm, const detail::Buffer& source,
              const std::vector<std::size_t>& sizes, detail::Target& target)
{
    MetadataList own;
    const std::size_t largest = std::ranges::max(sizes);
    for (const std::size_t size : sizes) {
        Metadata& metadata = own.emplace_back(metadata_for(comm, FI_ALLTOALL, {}, size, target));
        metadata.largest = largest;
        metadata.type = source.type;
    }
    MetadataList all;
    co_await exchange_metadata(comm, own, all);
    const std::vector<std::size_t> result_sizes = parts_in(all);

    make_room_for_parts(target, result_sizes);
    fi_weft_collective call = call_on_bytes(FI_ALLTOALL, 0);
    call.counts = sizes.data();
    call.result_counts = result_sizes.data();
    co_await move_data(comm, call, &source, target.buffer);
}

} // namespace weft::runtime
