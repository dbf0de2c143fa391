// Every call is turned into its *msg form, with its final flags.
#include "api/ops/rma.h"

#include "api/ep/endpoint.h"
#include "api/ops/deferred_work.h"
#include "api/ops/rma_call.h"
#include "api/ops/short_path.h"

namespace weft {
namespace {

template <class Msg, class... Rest>
ssize_t submit_in_full(Endpoint& endpoint, const Msg& msg, std::uint64_t flags, Rest... rest)
{
    if (!endpoint.is_enabled())
        return -FI_EOPBADSTATE;
    RmaCall call;
    if (const int error = call.describe(msg, flags, rest...))
        return error;
    if (!is_within_caps(call.request(), endpoint.caps()))
        return -FI_EOPNOTSUPP;
    if (flags & FI_TRIGGER)
        return queue_triggered(endpoint, msg.addr, call.request());

    std::unique_ptr<ContextWrapper> wrapper;
    if (flags & op_flag::wrapped) {
        wrapper = endpoint.principal().wrapper_for(call.request());
        call.set_context(wrapper.get());
    }
    return endpoint.run_with(std::move(wrapper),
                             [&] { return endpoint.access(msg.addr, call.request()); });
}

template <Path path, class Msg, class... Rest>
ssize_t submit(fid_ep* ep, const Msg& msg, std::uint64_t flags, Rest... rest)
{
    Endpoint& endpoint = Endpoint::of(ep);
    flags |= endpoint.access_flags();
    if constexpr (path == Path::full)
        return submit_in_full(endpoint, msg, flags, rest...);

    const auto start = [&](const RmaRequest& request) __attribute__((always_inline))
    {
        return is_within_caps(request, endpoint.caps()) &&
               endpoint.lock().try_run([&]() __attribute__((always_inline)) {
                   PeerConnection* peer = endpoint.data_path().peer_table().find_routed(
                       endpoint.wanted_target(msg.addr));
                   return peer && endpoint.data_path().try_access(*peer, request);
               });
    };
    const bool is_started = endpoint.is_enabled() &&
                            !(flags & (FI_TRIGGER | FI_REMOTE_CQ_DATA | op_flag::wrapped)) &&
                            try_describe(start, msg, flags, rest...);
    return is_started ? 0 : too_long;
}

// For the calls that are given flags.
template <Path path, class Msg, class... Rest>
ssize_t submit_msg(fid_ep* ep, const Msg* msg, std::uint64_t flags, Rest... rest)
{
    // FI_TAGGED would aim an atomic at a tagged receive.
    if (flags & ~(attr::call_flags | (attr::ignored_flags & ~FI_TAGGED)))
        return -FI_EBADFLAGS;
    if (!msg)
        return -FI_EINVAL;
    flags = (flags & attr::call_flags) | Endpoint::of(ep).transmit().forced_flags;
    return submit<path>(ep, *msg, flags, rest...);
}

std::uint64_t defaults(fid_ep* ep)
{
    return Endpoint::of(ep).transmit().default_flags();
}

// Where the calls with no *msg form aim.
struct Remote {
    fi_addr_t peer;
    std::uint64_t address;
    std::uint64_t key;
};

// ---- RMA

template <Path path>
ssize_t transfer(fid_ep* ep, std::uint64_t direction, IovList local, Remote remote,
                 std::uint64_t flags, void* context, std::uint64_t data = 0)
{
    BufferView measured;
    if (const int error = local.measure(measured))
        return error;
    const fi_rma_iov range{remote.address, measured.size, remote.key};
    const fi_msg_rma msg{local.first, nullptr, local.count, remote.peer, &range, 1, context, data};
    return submit<path>(ep, msg, flags, direction);
}

template <Path path, std::uint64_t direction, class Pointer>
ssize_t transfer_one(fid_ep* ep, Pointer buffer, std::size_t size, void*, fi_addr_t peer,
                     std::uint64_t address, std::uint64_t key, void* context)
{
    return transfer<path>(ep, direction, SingleIov{buffer, size}, {peer, address, key},
                          defaults(ep), context);
}

template <std::uint64_t direction>
ssize_t transfer_pieces(fid_ep* ep, const iovec* pieces, void**, std::size_t count, fi_addr_t peer,
                        std::uint64_t address, std::uint64_t key, void* context)
{
    return transfer<Path::full>(ep, direction, {pieces, count}, {peer, address, key}, defaults(ep),
                                context);
}

template <Path path, std::uint64_t direction>
ssize_t transfer_msg(fid_ep* ep, const fi_msg_rma* msg, std::uint64_t flags)
{
    return submit_msg<path>(ep, msg, flags, direction);
}

template <Path path>
ssize_t inject_write(fid_ep* ep, const void* buffer, std::size_t size, fi_addr_t peer,
                     std::uint64_t address, std::uint64_t key)
{
    return transfer<path>(ep, FI_WRITE, SingleIov{buffer, size}, {peer, address, key}, FI_INJECT,
                          nullptr);
}

ssize_t write_data(fid_ep* ep, const void* buffer, std::size_t size, void*, std::uint64_t data,
                   fi_addr_t peer, std::uint64_t address, std::uint64_t key, void* context)
{
    return transfer<Path::full>(ep, FI_WRITE, SingleIov{buffer, size}, {peer, address, key},
                                FI_REMOTE_CQ_DATA | defaults(ep), context, data);
}

ssize_t inject_write_data(fid_ep* ep, const void* buffer, std::size_t size, std::uint64_t data,
                          fi_addr_t peer, std::uint64_t address, std::uint64_t key)
{
    return transfer<Path::full>(ep, FI_WRITE, SingleIov{buffer, size}, {peer, address, key},
                                FI_REMOTE_CQ_DATA | FI_INJECT, nullptr, data);
}

// ---- Atomics

// For the length of the full expression that it is made in.
struct OneArray {
    OneArray(const void* buffer, std::size_t count) : cells{const_cast<void*>(buffer), count} {}
    operator IocList() const { return {&cells, 1}; }

    fi_ioc cells;
};

struct Arrays {
    AtomicForm form;
    IocList operands;
    IocList compare{};
    IocList result{};
};

// 0 for a list that is no good, and more than any limit for one that is too long.
std::size_t cell_count(IocList cells)
{
    std::size_t count = 0;
    for (std::size_t i = 0; cells.first && cells.count <= iov_limit && i < cells.count; ++i)
        count += std::min(cells.first[i].count, snapshot_max + 1);
    return count;
}

template <Path path>
ssize_t update(fid_ep* ep, const Arrays& arrays, Remote remote, fi_datatype datatype, fi_op op,
               std::uint64_t flags, void* context)
{
    const IocList& operands = arrays.operands;
    const fi_rma_ioc range{remote.address,
                           cell_count(op == FI_ATOMIC_READ ? arrays.result : operands), remote.key};
    const fi_msg_atomic msg{
        operands.first, nullptr, operands.count, remote.peer, &range, 1, datatype, op, context, 0};
    return submit<path>(ep, msg, flags, arrays.form, arrays.compare, arrays.result);
}

template <Path path>
ssize_t base_one(fid_ep* ep, const void* operands, std::size_t count, void*, fi_addr_t peer,
                 std::uint64_t address, std::uint64_t key, fi_datatype datatype, fi_op op,
                 void* context)
{
    return update<path>(ep, {AtomicForm::base, OneArray{operands, count}}, {peer, address, key},
                        datatype, op, defaults(ep), context);
}

ssize_t base_pieces(fid_ep* ep, const fi_ioc* operands, void**, std::size_t count, fi_addr_t peer,
                    std::uint64_t address, std::uint64_t key, fi_datatype datatype, fi_op op,
                    void* context)
{
    return update<Path::full>(ep, {AtomicForm::base, {operands, count}}, {peer, address, key},
                              datatype, op, defaults(ep), context);
}

template <Path path>
ssize_t base_msg(fid_ep* ep, const fi_msg_atomic* msg, std::uint64_t flags)
{
    return submit_msg<path>(ep, msg, flags, AtomicForm::base, IocList{}, IocList{});
}

template <Path path>
ssize_t base_inject(fid_ep* ep, const void* operands, std::size_t count, fi_addr_t peer,
                    std::uint64_t address, std::uint64_t key, fi_datatype datatype, fi_op op)
{
    return update<path>(ep, {AtomicForm::base, OneArray{operands, count}}, {peer, address, key},
                        datatype, op, FI_INJECT, nullptr);
}

template <Path path>
ssize_t fetch_one(fid_ep* ep, const void* operands, std::size_t count, void*, void* result, void*,
                  fi_addr_t peer, std::uint64_t address, std::uint64_t key, fi_datatype datatype,
                  fi_op op, void* context)
{
    return update<path>(ep,
                        {AtomicForm::fetch, OneArray{operands, count}, {}, OneArray{result, count}},
                        {peer, address, key}, datatype, op, defaults(ep), context);
}

ssize_t fetch_pieces(fid_ep* ep, const fi_ioc* operands, void**, std::size_t count, fi_ioc* result,
                     void**, std::size_t result_count, fi_addr_t peer, std::uint64_t address,
                     std::uint64_t key, fi_datatype datatype, fi_op op, void* context)
{
    return update<Path::full>(ep,
                              {AtomicForm::fetch, {operands, count}, {}, {result, result_count}},
                              {peer, address, key}, datatype, op, defaults(ep), context);
}

template <Path path>
ssize_t fetch_msg(fid_ep* ep, const fi_msg_atomic* msg, fi_ioc* result, void**,
                  std::size_t result_count, std::uint64_t flags)
{
    return submit_msg<path>(ep, msg, flags, AtomicForm::fetch, IocList{},
                            IocList{result, result_count});
}

template <Path path>
ssize_t compare_one(fid_ep* ep, const void* operands, std::size_t count, void*, const void* compare,
                    void*, void* result, void*, fi_addr_t peer, std::uint64_t address,
                    std::uint64_t key, fi_datatype datatype, fi_op op, void* context)
{
    return update<path>(ep,
                        {AtomicForm::compare, OneArray{operands, count}, OneArray{compare, count},
                         OneArray{result, count}},
                        {peer, address, key}, datatype, op, defaults(ep), context);
}

ssize_t compare_pieces(fid_ep* ep, const fi_ioc* operands, void**, std::size_t count,
                       const fi_ioc* compare, void**, std::size_t compare_count, fi_ioc* result,
                       void**, std::size_t result_count, fi_addr_t peer, std::uint64_t address,
                       std::uint64_t key, fi_datatype datatype, fi_op op, void* context)
{
    return update<Path::full>(
        ep,
        {AtomicForm::compare, {operands, count}, {compare, compare_count}, {result, result_count}},
        {peer, address, key}, datatype, op, defaults(ep), context);
}

template <Path path>
ssize_t compare_msg(fid_ep* ep, const fi_msg_atomic* msg, const fi_ioc* compare, void**,
                    std::size_t compare_count, fi_ioc* result, void**, std::size_t result_count,
                    std::uint64_t flags)
{
    return submit_msg<path>(ep, msg, flags, AtomicForm::compare, IocList{compare, compare_count},
                            IocList{result, result_count});
}

template <AtomicForm form>
int is_valid(fid_ep*, fi_datatype datatype, fi_op op, std::size_t* count)
{
    const AtomicOperation* atomic = find_atomic(datatype, op, form);
    if (atomic && count)
        *count = max_atomic_count(*atomic);
    return atomic ? 0 : -FI_EOPNOTSUPP;
}

} // namespace

void install_rma_ops(fid_ep& endpoint)
{
    constexpr Path first = Path::short_one;
    constexpr Path full = Path::full;
    static constinit fi_ops_rma rma{
        .size = sizeof(fi_ops_rma),
        .read = either<transfer_one<first, FI_READ, void*>, transfer_one<full, FI_READ, void*>>,
        .readv = fast_entry<transfer_pieces<FI_READ>>,
        .readmsg = either<transfer_msg<first, FI_READ>, transfer_msg<full, FI_READ>>,
        .write = either<transfer_one<first, FI_WRITE, const void*>,
                        transfer_one<full, FI_WRITE, const void*>>,
        .writev = fast_entry<transfer_pieces<FI_WRITE>>,
        .writemsg = either<transfer_msg<first, FI_WRITE>, transfer_msg<full, FI_WRITE>>,
        .inject = either<inject_write<first>, inject_write<full>>,
        .writedata = fast_entry<write_data>,
        .injectdata = fast_entry<inject_write_data>};
    static constinit fi_ops_atomic atomic{
        .size = sizeof(fi_ops_atomic),
        .write = either<base_one<first>, base_one<full>>,
        .writev = fast_entry<base_pieces>,
        .writemsg = either<base_msg<first>, base_msg<full>>,
        .inject = either<base_inject<first>, base_inject<full>>,
        .readwrite = either<fetch_one<first>, fetch_one<full>>,
        .readwritev = fast_entry<fetch_pieces>,
        .readwritemsg = either<fetch_msg<first>, fetch_msg<full>>,
        .compwrite = either<compare_one<first>, compare_one<full>>,
        .compwritev = fast_entry<compare_pieces>,
        .compwritemsg = either<compare_msg<first>, compare_msg<full>>,
        .writevalid = is_valid<AtomicForm::base>,
        .readwritevalid = is_valid<AtomicForm::fetch>,
        .compwritevalid = is_valid<AtomicForm::compare>};
    endpoint.rma = &rma;
    endpoint.atomic = &atomic;
}

void install_atomic_queries(fid_ep& endpoint)
{
    static constinit fi_ops_atomic queries = [] {
        auto table = ops_of<fi_ops_atomic>(ErrorStub<-FI_EOPNOTSUPP>{});
        table.writevalid = is_valid<AtomicForm::base>;
        table.readwritevalid = is_valid<AtomicForm::fetch>;
        table.compwritevalid = is_valid<AtomicForm::compare>;
        return table;
    }();
    endpoint.atomic = &queries;
}

int query_atomic(fid_domain*, fi_datatype datatype, fi_op op, fi_atomic_attr* attributes,
                 std::uint64_t flags)
{
    const std::uint64_t form_flags = flags & ~FI_TAGGED;
    if (form_flags != 0 && form_flags != FI_FETCH_ATOMIC && form_flags != FI_COMPARE_ATOMIC)
        return -FI_EBADFLAGS;
    const AtomicForm fetching = flags & FI_FETCH_ATOMIC ? AtomicForm::fetch : AtomicForm::compare;
    const AtomicOperation* atomic =
        find_atomic(datatype, op, form_flags == 0 ? AtomicForm::base : fetching);
    if (!atomic || (flags & FI_TAGGED))
        return -FI_EOPNOTSUPP;
    if (attributes)
        *attributes = {max_atomic_count(*atomic), atomic->size};
    return 0;
}

} // namespace weft
