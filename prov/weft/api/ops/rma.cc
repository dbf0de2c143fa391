// Every call is turned into its *msg form, with its final flags.
#include "api/ops/rma.h"

#include "api/ep/endpoint.h"
#include "api/ops/deferred_work.h"
#include "api/ops/device_buffers.h"
#include "api/ops/rma_call.h"
#include "api/ops/short_path.h"

namespace weft {
namespace {

template <class Msg, class... Rest>
ssize_t submit_full_path(Endpoint& endpoint, const Msg& msg, std::uint64_t flags, Rest... rest)
{
    if (!endpoint.is_enabled())
        return -FI_EOPBADSTATE;
    RmaCall call;
    if (const int error = call.describe(msg, flags, rest...))
        return error;
    if (!is_within_caps(call.request(), endpoint.caps()))
        return -FI_EOPNOTSUPP;

    RmaRequest& request = call.request();
    Wrapping wrapping{request};
    if (flags & op_flag::wrapped)
        wrapping.start_with(endpoint.principal().wrapper_for(request));
    if (endpoint.has_device_memory()) [[unlikely]]
        wrapping.adopt_device_buffers(request, call.descriptors());
    return submit_rma(endpoint, msg.addr, request, wrapping);
}

template <Path path, class Msg, class... Rest>
ssize_t submit(fid_ep* ep, const Msg& msg, std::uint64_t flags, Rest... rest)
{
    Endpoint& endpoint = Endpoint::of(ep);
    flags |= endpoint.rma_flags();
    if constexpr (path == Path::full_path)
        return submit_full_path(endpoint, msg, flags, rest...);

    const auto start = [&](const RmaRequest& request) __attribute__((always_inline))
    {
        return is_within_caps(request, endpoint.caps()) &&
               endpoint.lock().try_run([&]() __attribute__((always_inline)) {
                   PeerConnection* peer = endpoint.data_path().peer_table().find_routed(
                       endpoint.wanted_target(msg.addr));
                   return peer && endpoint.data_path().try_rma(*peer, request);
               });
    };
    const bool is_started = endpoint.is_enabled() &&
                            !(flags & (FI_TRIGGER | FI_REMOTE_CQ_DATA | op_flag::wrapped)) &&
                            try_describe(start, msg, flags, rest...);
    return is_started ? 0 : use_full_path;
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

// The target of a call that takes no message structure.
struct Remote {
    fi_addr_t peer;
    std::uint64_t address;
    std::uint64_t key;
};

// ---- RMA

template <Path path>
ssize_t transfer(fid_ep* ep, std::uint64_t direction, IovList local, void** descriptors,
                 Remote remote, std::uint64_t flags, void* context, std::uint64_t data = 0)
{
    BufferView measured;
    if (const int error = local.measure(measured))
        return error;
    const fi_rma_iov range{remote.address, measured.size, remote.key};
    const fi_msg_rma msg{local.first, descriptors, local.count, remote.peer,
                         &range,      1,           context,     data};
    return submit<path>(ep, msg, flags, direction);
}

template <Path path, std::uint64_t direction, class Pointer>
ssize_t transfer_single(fid_ep* ep, Pointer buffer, std::size_t size, void* descriptor,
                        fi_addr_t peer, std::uint64_t address, std::uint64_t key, void* context)
{
    return transfer<path>(ep, direction, SingleIov{buffer, size}, &descriptor, {peer, address, key},
                          defaults(ep), context);
}

template <std::uint64_t direction>
ssize_t transfer_vector(fid_ep* ep, const iovec* iov, void** descriptors, std::size_t count,
                        fi_addr_t peer, std::uint64_t address, std::uint64_t key, void* context)
{
    return transfer<Path::full_path>(ep, direction, {iov, count}, descriptors, {peer, address, key},
                                     defaults(ep), context);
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
    return transfer<path>(ep, FI_WRITE, SingleIov{buffer, size}, nullptr, {peer, address, key},
                          FI_INJECT, nullptr);
}

ssize_t write_data(fid_ep* ep, const void* buffer, std::size_t size, void* descriptor,
                   std::uint64_t data, fi_addr_t peer, std::uint64_t address, std::uint64_t key,
                   void* context)
{
    return transfer<Path::full_path>(ep, FI_WRITE, SingleIov{buffer, size}, &descriptor,
                                     {peer, address, key}, FI_REMOTE_CQ_DATA | defaults(ep),
                                     context, data);
}

ssize_t inject_write_data(fid_ep* ep, const void* buffer, std::size_t size, std::uint64_t data,
                          fi_addr_t peer, std::uint64_t address, std::uint64_t key)
{
    return transfer<Path::full_path>(ep, FI_WRITE, SingleIov{buffer, size}, nullptr,
                                     {peer, address, key}, FI_REMOTE_CQ_DATA | FI_INJECT, nullptr,
                                     data);
}

// ---- Atomics

// For the length of the full expression that it is made in.
struct SingleIoc {
    SingleIoc(const void* buffer, std::size_t count, void* described_by)
        : ioc{const_cast<void*>(buffer), count}, descriptor(described_by)
    {}
    operator IocList() const { return {&ioc, 1, &descriptor}; }

    fi_ioc ioc;
    void* descriptor;
};

// 0 for a list that is no good, and more than any limit for one that is too long.
std::size_t element_count(IocList list)
{
    std::size_t count = 0;
    for (std::size_t i = 0; list.first && list.count <= iov_limit && i < list.count; ++i)
        count += std::min(list.first[i].count, snapshot_max + 1);
    return count;
}

// `Where` stands for the five arguments that these calls all pass on, from the peer to the op.
template <Path path, class... Where>
struct AtomicCallsWith {
    using enum AtomicForm;

    static ssize_t update(fid_ep* ep, AtomicForm form, IocList operands, IocList compares,
                          IocList results, fi_addr_t peer, std::uint64_t address, std::uint64_t key,
                          fi_datatype datatype, fi_op op, std::uint64_t flags, void* context)
    {
        const fi_rma_ioc range{address, element_count(op == FI_ATOMIC_READ ? results : operands),
                               key};
        const fi_msg_atomic msg{operands.first, const_cast<void**>(operands.descriptors),
                                operands.count, peer,
                                &range,         1,
                                datatype,       op,
                                context,        0};
        return submit<path>(ep, msg, flags, form, compares, results);
    }

    static ssize_t write(fid_ep* ep, const void* operands, std::size_t count, void* descriptor,
                         Where... where, void* context)
    {
        return update(ep, base, SingleIoc{operands, count, descriptor}, {}, {}, where...,
                      defaults(ep), context);
    }

    static ssize_t writev(fid_ep* ep, const fi_ioc* operands, void** descriptors, std::size_t count,
                          Where... where, void* context)
    {
        return update(ep, base, {operands, count, descriptors}, {}, {}, where..., defaults(ep),
                      context);
    }

    static ssize_t writemsg(fid_ep* ep, const fi_msg_atomic* msg, std::uint64_t flags)
    {
        return submit_msg<path>(ep, msg, flags, base, IocList{}, IocList{});
    }

    static ssize_t inject(fid_ep* ep, const void* operands, std::size_t count, Where... where)
    {
        return update(ep, base, SingleIoc{operands, count, nullptr}, {}, {}, where..., FI_INJECT,
                      nullptr);
    }

    static ssize_t readwrite(fid_ep* ep, const void* operands, std::size_t count, void* descriptor,
                             void* results, void* result_descriptor, Where... where, void* context)
    {
        return update(ep, fetch, SingleIoc{operands, count, descriptor}, {},
                      SingleIoc{results, count, result_descriptor}, where..., defaults(ep),
                      context);
    }

    static ssize_t readwritev(fid_ep* ep, const fi_ioc* operands, void** descriptors,
                              std::size_t count, fi_ioc* results, void** result_descriptors,
                              std::size_t result_count, Where... where, void* context)
    {
        return update(ep, fetch, {operands, count, descriptors}, {},
                      {results, result_count, result_descriptors}, where..., defaults(ep), context);
    }

    static ssize_t readwritemsg(fid_ep* ep, const fi_msg_atomic* msg, fi_ioc* results,
                                void** result_descriptors, std::size_t result_count,
                                std::uint64_t flags)
    {
        return submit_msg<path>(ep, msg, flags, fetch, IocList{},
                                IocList{results, result_count, result_descriptors});
    }

    static ssize_t compwrite(fid_ep* ep, const void* operands, std::size_t count, void* descriptor,
                             const void* compares, void* compare_descriptor, void* results,
                             void* result_descriptor, Where... where, void* context)
    {
        return update(ep, compare, SingleIoc{operands, count, descriptor},
                      SingleIoc{compares, count, compare_descriptor},
                      SingleIoc{results, count, result_descriptor}, where..., defaults(ep),
                      context);
    }

    static ssize_t compwritev(fid_ep* ep, const fi_ioc* operands, void** descriptors,
                              std::size_t count, const fi_ioc* compares, void** compare_descriptors,
                              std::size_t compare_count, fi_ioc* results, void** result_descriptors,
                              std::size_t result_count, Where... where, void* context)
    {
        return update(ep, compare, {operands, count, descriptors},
                      {compares, compare_count, compare_descriptors},
                      {results, result_count, result_descriptors}, where..., defaults(ep), context);
    }

    static ssize_t compwritemsg(fid_ep* ep, const fi_msg_atomic* msg, const fi_ioc* compares,
                                void** compare_descriptors, std::size_t compare_count,
                                fi_ioc* results, void** result_descriptors,
                                std::size_t result_count, std::uint64_t flags)
    {
        return submit_msg<path>(ep, msg, flags, compare,
                                IocList{compares, compare_count, compare_descriptors},
                                IocList{results, result_count, result_descriptors});
    }
};

template <Path path>
using AtomicCalls =
    AtomicCallsWith<path, fi_addr_t, std::uint64_t, std::uint64_t, fi_datatype, fi_op>;

template <AtomicForm form>
int is_valid(fid_ep*, fi_datatype datatype, fi_op op, std::size_t* count)
{
    const AtomicOperation* atomic = find_atomic(datatype, op, form);
    if (atomic && count)
        *count = max_atomic_count(*atomic);
    return atomic ? 0 : -FI_EOPNOTSUPP;
}

} // namespace

ssize_t submit_rma(Endpoint& endpoint, fi_addr_t peer, const RmaRequest& request,
                   Wrapping& wrapping)
{
    if (request.flags & FI_TRIGGER)
        return queue_triggered(endpoint, peer, request, wrapping.take());
    return endpoint.run_with(wrapping.take(), [&] {
        return wrapping.has_device_memory() ? post_staged(endpoint, peer, request)
                                            : endpoint.post_rma(peer, request);
    });
}

void install_rma_ops(fid_ep& endpoint, bool has_device_memory)
{
    constexpr Path first = Path::short_path;
    constexpr Path full = Path::full_path;
    static constexpr fi_ops_rma rma{
        .size = sizeof(fi_ops_rma),
        .read = short_or_full<transfer_single<first, FI_READ, void*>,
                              transfer_single<full, FI_READ, void*>>,
        .readv = fast_entry<transfer_vector<FI_READ>>,
        .readmsg = short_or_full<transfer_msg<first, FI_READ>, transfer_msg<full, FI_READ>>,
        .write = short_or_full<transfer_single<first, FI_WRITE, const void*>,
                               transfer_single<full, FI_WRITE, const void*>>,
        .writev = fast_entry<transfer_vector<FI_WRITE>>,
        .writemsg = short_or_full<transfer_msg<first, FI_WRITE>, transfer_msg<full, FI_WRITE>>,
        .inject = short_or_full<inject_write<first>, inject_write<full>>,
        .writedata = fast_entry<write_data>,
        .injectdata = fast_entry<inject_write_data>};
    using Short = AtomicCalls<first>;
    using Full = AtomicCalls<full>;
    static constexpr fi_ops_atomic atomic{
        .size = sizeof(fi_ops_atomic),
        .write = short_or_full<Short::write, Full::write>,
        .writev = fast_entry<Full::writev>,
        .writemsg = short_or_full<Short::writemsg, Full::writemsg>,
        .inject = short_or_full<Short::inject, Full::inject>,
        .readwrite = short_or_full<Short::readwrite, Full::readwrite>,
        .readwritev = fast_entry<Full::readwritev>,
        .readwritemsg = short_or_full<Short::readwritemsg, Full::readwritemsg>,
        .compwrite = short_or_full<Short::compwrite, Full::compwrite>,
        .compwritev = fast_entry<Full::compwritev>,
        .compwritemsg = short_or_full<Short::compwritemsg, Full::compwritemsg>,
        .writevalid = is_valid<AtomicForm::base>,
        .readwritevalid = is_valid<AtomicForm::fetch>,
        .compwritevalid = is_valid<AtomicForm::compare>};

    // The full path looks into descriptors, and the short one does not.
    static constexpr fi_ops_rma device_rma = [] {
        fi_ops_rma table = rma;
        table.read = by_descriptor<rma.read, transfer_single<full, FI_READ, void*>, 3>;
        table.readmsg = by_descriptor<rma.readmsg, transfer_msg<full, FI_READ>, 1>;
        table.write = by_descriptor<rma.write, transfer_single<full, FI_WRITE, const void*>, 3>;
        table.writemsg = by_descriptor<rma.writemsg, transfer_msg<full, FI_WRITE>, 1>;
        return table;
    }();
    static constexpr fi_ops_atomic device_atomic = [] {
        fi_ops_atomic table = atomic;
        table.write = by_descriptor<atomic.write, Full::write, 3>;
        table.writemsg = by_descriptor<atomic.writemsg, Full::writemsg, 1>;
        table.readwrite = by_descriptor<atomic.readwrite, Full::readwrite, 3, 5>;
        table.readwritemsg = by_descriptor<atomic.readwritemsg, Full::readwritemsg, 1, 3>;
        table.compwrite = by_descriptor<atomic.compwrite, Full::compwrite, 3, 5, 7>;
        table.compwritemsg = by_descriptor<atomic.compwritemsg, Full::compwritemsg, 1, 3, 6>;
        return table;
    }();
    endpoint.rma = const_cast<fi_ops_rma*>(has_device_memory ? &device_rma : &rma);
    endpoint.atomic = const_cast<fi_ops_atomic*>(has_device_memory ? &device_atomic : &atomic);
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
