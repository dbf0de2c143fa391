#include "api/ops/collective_calls.h"

#include "api/ep/endpoint.h"
#include "api/ext/layout_handle.h"
#include "api/ops/device_buffers.h"
#include "api/ops/iov_list.h"
#include "coll/request.h"
#include "mem/device/host_mirror.h"

namespace weft {
namespace {

// ---- Checking the arguments, and turning them into coll::Args

// A buffer in several pieces, in place of the one that the arguments name.
struct IovBuffer {
    std::unique_ptr<GenericDatatype> generic;
    std::size_t size = 0;
};

// What tells whether the source and the result are on a device. It is blank without FI_HMEM.
struct Whereabouts {
    device::DeviceTable* devices = nullptr; // to ask, for a call that takes no descriptors
    void* source_descriptor = nullptr;
    void* result_descriptor = nullptr;
};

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
    device::DeviceTable* devices;
    void* descriptor;
    bool is_read;
    bool is_written;

    // `generic` gets a generic datatype, if the buffer needs one.
    coll::BufferRef as_buffer(std::size_t size, std::unique_ptr<GenericDatatype>& generic) const
    {
        std::size_t available = size;
        if (layout) [[unlikely]] {
            generic = LayoutHandle::for_use(layout, is_written).at(start, devices);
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
        if (const iovec whole{const_cast<void*>(start), size}; descriptor) [[unlikely]]
            generic = device_buffer_of({{&whole, 1}, size}, &descriptor);
        else if (devices && !layout) [[unlikely]]
            generic = device::buffer_at(devices, start, size);
        if (!generic)
            return coll::BufferRef{start};
        return generic->is_on_device() ? as_mirror(size, generic) : coll::BufferRef{*generic};
    }

    coll::BufferRef as_mirror(std::size_t size, std::unique_ptr<GenericDatatype>& generic) const
    {
        auto mirror = std::make_unique<device::HostMirror>(std::move(generic), size, is_written);
        if (is_read)
            mirror->fill();
        const coll::BufferRef buffer{mirror->data()};
        generic = std::move(mirror);
        return buffer;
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
                    IovBuffer* pieces, const Whereabouts& where)
{
    const Sizes sizes = sizes_for(args, group);
    const bool is_written = args.coll != FI_BROADCAST || group.self() != args.root;
    const Argument source{"buffer", given.buf,     given.layout,
                          pieces,   where.devices, where.source_descriptor,
                          true,     false};
    const Argument result{"result",
                          given.result,
                          given.result_layout,
                          pieces ? pieces + 1 : nullptr,
                          where.devices,
                          where.result_descriptor,
                          !is_written,
                          is_written};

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
    Argument whole = *sizes.source > *sizes.result ? source : result;
    whole.is_read = whole.is_written = true;
    const coll::BufferRef both =
        whole.as_buffer(std::max(*sizes.source, *sizes.result), args.result_generic);
    args.source = both + (args.coll == FI_ALLGATHER || args.coll == FI_GATHER ? own_start : 0);
    args.result = both + (args.coll == FI_SCATTER ? own_start : 0);
}

// Fills in blank `args`, or throws. `pieces` is null, or has the source and the result.
void parse_collective(coll::Args& args, const fi_weft_collective& given, const coll::Group& group,
                      IovBuffer* pieces, const Whereabouts& where)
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
    choose_buffers(args, given, group, pieces, where);
}

// ---- The calls

// `describe` is given blank Args and the group.
[[gnu::always_inline]] inline ssize_t submit_described(fid_ep* handle, fi_addr_t address,
                                                       std::uint64_t flags, auto describe)
{
    Endpoint& endpoint = Endpoint::of(handle);
    if (flags & ~(FI_COMPLETION | FI_COLLECTIVE | attr::ignored_flags))
        return -FI_EBADFLAGS;
    if (!(endpoint.caps() & FI_COLLECTIVE))
        return -FI_EOPNOTSUPP;
    if (!endpoint.is_enabled())
        return -FI_EOPBADSTATE;

    const int result = endpoint.lock().run([&]() __attribute__((always_inline)) {
        DataPath& data_path = endpoint.data_path();
        const coll::Collectives* collectives = data_path.collectives();
        coll::Group* group = collectives && address <= UINT32_MAX
                                 ? collectives->find(static_cast<coll::GroupId>(address))
                                 : nullptr;
        if (!group)
            throw Error(FI_EINVAL,
                        "that is not the fi_mc_addr of a group that this endpoint is in");

        const int refusal =
            group->start<coll::Request>([&](coll::Args & args) __attribute__((always_inline)) {
                describe(args, *group);
                args.flags = (flags | endpoint.transmit().forced_flags) & FI_COMPLETION;
            });
        data_path.poll_set().send_answers();
        return refusal;
    });
    endpoint.start_triggered();
    return result;
}

ssize_t submit_collective(fid_ep* handle, const fi_weft_collective& arguments, std::uint64_t flags,
                          const Whereabouts& where, IovBuffer* pieces = nullptr)
{
    return submit_described(handle, arguments.coll_addr, flags,
                            [&](coll::Args& args, const coll::Group& group) {
                                parse_collective(args, arguments, group, pieces, where);
                            });
}

// The calls of fi_collective(3) differ in little but which of these arguments they have.
ssize_t submit(fid_ep* ep, fi_collective_op kind, const void* buffer, void* descriptor,
               void* result, void* result_descriptor, std::size_t count, fi_addr_t group,
               fi_addr_t root, const fi_datatype& datatype, const fi_op& op, std::uint64_t flags,
               void* context, IovBuffer* pieces = nullptr)
{
    fi_weft_collective arguments{kind, group,   root,    buffer,  result,  count,   {},
                                 {},   context, nullptr, nullptr, nullptr, nullptr, nullptr};
    // The enums may hold values that these headers do not know.
    std::memcpy(&arguments.datatype, &datatype, sizeof datatype);
    std::memcpy(&arguments.op, &op, sizeof op);
    const Whereabouts where = Endpoint::of(ep).has_device_memory()
                                  ? Whereabouts{nullptr, descriptor, result_descriptor}
                                  : Whereabouts{};
    return submit_collective(ep, arguments, flags, where, pieces);
}

ssize_t barrier_with_flags(fid_ep* ep, fi_addr_t group, std::uint64_t flags, void* context)
{
    return submit_described(ep, group, flags,
                            [&](coll::Args& args, const coll::Group&) { args.context = context; });
}

ssize_t barrier(fid_ep* ep, fi_addr_t group, void* context)
{
    return barrier_with_flags(ep, group, Endpoint::of(ep).transmit().op_flags & FI_COMPLETION,
                              context);
}

ssize_t broadcast(fid_ep* ep, void* buffer, std::size_t count, void* descriptor, fi_addr_t group,
                  fi_addr_t root, fi_datatype datatype, std::uint64_t flags, void* context)
{
    return submit(ep, FI_BROADCAST, nullptr, nullptr, buffer, descriptor, count, group, root,
                  datatype, FI_NOOP, flags, context);
}

ssize_t reduce(fid_ep* ep, const void* buffer, std::size_t count, void* descriptor, void* result,
               void* result_descriptor, fi_addr_t group, fi_addr_t root, fi_datatype datatype,
               fi_op op, std::uint64_t flags, void* context)
{
    return submit(ep, FI_REDUCE, buffer, descriptor, result, result_descriptor, count, group, root,
                  datatype, op, flags, context);
}

ssize_t reduce_scatter(fid_ep* ep, const void* buffer, std::size_t count, void* descriptor,
                       void* result, void* result_descriptor, fi_addr_t group, fi_datatype datatype,
                       fi_op op, std::uint64_t flags, void* context)
{
    return submit(ep, FI_REDUCE_SCATTER, buffer, descriptor, result, result_descriptor, count,
                  group, 0, datatype, op, flags, context);
}

// The commonest call has a short path, for arguments that need no second look.
ssize_t allreduce(fid_ep* ep, const void* buffer, std::size_t count, void* descriptor, void* result,
                  void* result_descriptor, fi_addr_t group, fi_datatype datatype, fi_op op,
                  std::uint64_t flags, void* context)
{
    const Kernel kernel = find_kernel(load<unsigned>(&datatype), load<unsigned>(&op));
    if (!kernel || !buffer || !result || count > UINT32_MAX ||
        ((descriptor || result_descriptor) && Endpoint::of(ep).has_device_memory())) [[unlikely]]
        return submit(ep, FI_ALLREDUCE, buffer, descriptor, result, result_descriptor, count, group,
                      0, datatype, op, flags, context);

    return submit_described(ep, group, flags, [&](coll::Args& args, const coll::Group&) {
        args.coll = FI_ALLREDUCE;
        args.datatype = load<std::uint8_t>(&datatype);
        args.op = load<std::uint8_t>(&op);
        args.reducer.kernel = kernel;
        args.reducer.element_size = size_of_datatype(args.datatype);
        args.size = count * args.reducer.element_size;
        args.source = coll::BufferRef{buffer};
        args.result = coll::BufferRef{result};
        args.context = context;
    });
}

template <fi_collective_op kind>
ssize_t submit_rooted(fid_ep* ep, const void* buffer, std::size_t count, void* descriptor,
                      void* result, void* result_descriptor, fi_addr_t group, fi_addr_t root,
                      fi_datatype datatype, std::uint64_t flags, void* context)
{
    return submit(ep, kind, buffer, descriptor, result, result_descriptor, count, group, root,
                  datatype, FI_NOOP, flags, context);
}

template <fi_collective_op kind>
ssize_t submit_unrooted(fid_ep* ep, const void* buffer, std::size_t count, void* descriptor,
                        void* result, void* result_descriptor, fi_addr_t group,
                        fi_datatype datatype, std::uint64_t flags, void* context)
{
    return submit(ep, kind, buffer, descriptor, result, result_descriptor, count, group, 0,
                  datatype, FI_NOOP, flags, context);
}

class IovDatatype final : public GenericDatatype {
public:
    explicit IovDatatype(BufferView view) : buffer_(view) {}
    void read(std::size_t offset, MutableBytes to) const override { at(offset).read(to); }
    void write(std::size_t offset, Bytes from) override { at(offset).write(from); }

private:
    Cursor at(std::size_t offset) const
    {
        Cursor cursor{buffer_.view()};
        cursor.skip(offset);
        return cursor;
    }

    Buffer buffer_;
};

IovBuffer buffer_of(const fi_ioc* cells, std::size_t count, std::size_t element_size,
                    void* const* descriptors)
{
    if (count > iov_limit || (count > 0 && !cells))
        throw Error(FI_EINVAL, "a collective's buffer is a list of up to ", iov_limit, " pieces");
    std::array<iovec, iov_limit> pieces{};
    bool overflows = false;
    for (std::size_t i = 0; i < count; ++i) {
        pieces[i].iov_base = cells[i].addr;
        overflows |= __builtin_mul_overflow(cells[i].count, element_size, &pieces[i].iov_len);
    }
    BufferView view;
    if (overflows || IovList{pieces.data(), count}.measure(view) != 0)
        throw Error(FI_EMSGSIZE, "a collective's buffer is too long");
    if (auto generic = device_buffer_of(view, descriptors))
        return {std::move(generic), view.size};
    return {count > 1 ? std::make_unique<IovDatatype>(view) : nullptr, view.size};
}

// The count is that of the buffer which every member has.
ssize_t submit_msg(fid_ep* ep, const fi_msg_collective* msg, fi_ioc* results,
                   void** result_descriptors, std::size_t result_count, std::uint64_t flags)
{
    if (!msg)
        return -FI_EINVAL;
    const auto kind = load<unsigned>(&msg->coll);
    if (kind > FI_GATHER)
        return -FI_EOPNOTSUPP;
    const std::size_t element_size =
        std::max<std::size_t>(size_of_datatype(load<unsigned>(&msg->datatype)), 1);
    const bool is_broadcast = kind == FI_BROADCAST;
    const fi_ioc* written = is_broadcast ? msg->msg_iov : results;
    const std::size_t written_count = is_broadcast ? msg->iov_count : result_count;
    const auto heeded = [&](void** descriptors) {
        return Endpoint::of(ep).has_device_memory() ? descriptors : nullptr;
    };
    std::array buffers{buffer_of(msg->msg_iov, msg->iov_count, element_size, heeded(msg->desc)),
                       buffer_of(written, written_count, element_size,
                                 heeded(is_broadcast ? msg->desc : result_descriptors))};

    const std::size_t count =
        buffers[kind == FI_SCATTER || kind == FI_REDUCE_SCATTER ? 1 : 0].size / element_size;
    return submit(ep, msg->coll, msg->iov_count > 0 ? msg->msg_iov->addr : nullptr, nullptr,
                  written_count > 0 ? written->addr : nullptr, nullptr, count, msg->coll_addr,
                  msg->root_addr, msg->datatype, msg->op, flags, msg->context, buffers.data());
}

} // namespace

void install_collective_ops(fid_ep& endpoint)
{
    static constinit fi_ops_collective calls{.size = sizeof(fi_ops_collective),
                                             .barrier = fast_entry<barrier>,
                                             .broadcast = fast_entry<broadcast>,
                                             .alltoall = fast_entry<submit_unrooted<FI_ALLTOALL>>,
                                             .allreduce = fast_entry<allreduce>,
                                             .allgather = fast_entry<submit_unrooted<FI_ALLGATHER>>,
                                             .reduce_scatter = fast_entry<reduce_scatter>,
                                             .reduce = fast_entry<reduce>,
                                             .scatter = fast_entry<submit_rooted<FI_SCATTER>>,
                                             .gather = fast_entry<submit_rooted<FI_GATHER>>,
                                             .msg = fast_entry<submit_msg>,
                                             .barrier2 = fast_entry<barrier_with_flags>};
    endpoint.collective = &calls;
}

ssize_t start_collective(fid_ep* handle, const fi_weft_collective* call, std::uint64_t flags)
{
    if (!call)
        return -FI_EINVAL;
    Endpoint& endpoint = Endpoint::checked_cast(handle, "endpoint");
    return submit_collective(&endpoint, *call, flags, {endpoint.domain().devices()});
}

int query_collective(fid_domain*, fi_collective_op kind, fi_collective_attr* attributes,
                     std::uint64_t flags)
{
    if (!attributes || attributes->mode != 0)
        return -FI_EINVAL;
    // fi_collective(3) still has FI_SCATTER as a flag, from before that became the name of a kind.
    if (flags != 0)
        return -FI_EBADFLAGS;
    if (load<unsigned>(&kind) > FI_GATHER)
        return -FI_EOPNOTSUPP;

    const auto datatype = load<unsigned>(&attributes->datatype);
    const auto op = load<unsigned>(&attributes->op);
    const std::size_t size = kind == FI_BARRIER ? 0 : size_of_datatype(datatype);
    const bool is_valid =
        coll::reduces(kind) ? find_kernel(datatype, op) != nullptr
                            : (size > 0 || kind == FI_BARRIER) &&
                                  (op == FI_NOOP || op == FI_ATOMIC_READ || op == FI_ATOMIC_WRITE);
    if (!is_valid)
        return -FI_EOPNOTSUPP;

    // With a block for each member, the count is that of all together.
    attributes->datatype_attr = {size > 0 ? max_message_size / size : 0, size};
    attributes->max_members = coll::most_members;
    return 0;
}

} // namespace weft
