// What a device says of itself, and the objects that it makes or refuses.
#include "state.h"

#include <cerrno>
#include <utility>

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace weft::test::shim {
namespace {

constexpr std::uint32_t ece_vendor = 0x15b3;
constexpr std::uint32_t mana_vendor = 0x1414;

std::nullptr_t refuse(int error)
{
    errno = error;
    return nullptr;
}

ibv_mr* register_memory(ibv_pd* domain, void* start, std::size_t size, std::uint64_t address,
                        unsigned access)
{
    if (pretence().relaxed_only && !(access & IBV_ACCESS_RELAXED_ORDERING))
        return refuse(EOPNOTSUPP);
    if (pretence().no_windows && (access & IBV_ACCESS_MW_BIND))
        return refuse(EINVAL);
    ibv_mr* made = REAL_VERB(ibv_reg_mr_iova2)(domain, start, size, address, access);
    if (made && pretence().records) {
        const auto held = lock();
        locked_record().registrations.push_back(
            {reinterpret_cast<std::uintptr_t>(start), size, address, access, made});
    }
    return made;
}

decltype(verbs_context::query_device_ex) real_query_device = nullptr;

// As on mlx5, only the extended query tells of coherent atomics.
int query_device(ibv_context* context, const ibv_query_device_ex_input* input,
                 ibv_device_attr_ex* attributes, std::size_t size)
{
    if (const int error = real_query_device(context, input, attributes, size))
        return error;
    ibv_device_attr& said = attributes->orig_attr;
    if (pretence().no_srq)
        said.max_srq = said.max_srq_wr = said.max_srq_sge = 0;
    if (pretence().no_windows) {
        said.max_mw = 0;
        said.device_cap_flags &= ~unsigned{IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2A |
                                           IBV_DEVICE_MEM_WINDOW_TYPE_2B};
    }
    if (pretence().coherent_atomics && said.atomic_cap != IBV_ATOMIC_NONE)
        said.atomic_cap = IBV_ATOMIC_GLOB;
    if (pretence().mana)
        said.vendor_id = mana_vendor;
    if (pretence().vendor)
        said.vendor_id = pretence().vendor;
    return 0;
}

decltype(verbs_context::query_port) real_query_port = nullptr;

int query_mana_port(ibv_context* context, std::uint8_t port, ibv_port_attr* attributes,
                    std::size_t size)
{
    const int error = real_query_port(context, port, attributes, size);
    attributes->max_msg_sz = 0;
    return error;
}

void update_record_of(const ibv_qp* handle, auto change)
{
    const auto held = lock();
    if (const auto index = find_queue_pair(handle))
        change(locked_record().queue_pairs[*index]);
}

// A queue pair starts with all the options of its device, and keeps those that the peer has too.
std::uint32_t ece_options_of(const QueuePair& pair)
{
    return pair.ece_in_use.value_or(pretence().ece & pair.ece_given.value_or(~0U));
}

} // namespace

SHIM_EXPORT ibv_context* ibv_open_device(ibv_device* device)
{
    ibv_context* context = REAL_VERB(ibv_open_device)(device);
    if (context) {
        intercept_data_path(*context);
        real_query_device = std::exchange(verbs_get_ctx(context)->query_device_ex, query_device);
        if (pretence().mana)
            real_query_port = std::exchange(verbs_get_ctx(context)->query_port, query_mana_port);
        if (pretence().no_windows)
            context->ops.alloc_mw = [](ibv_pd*, ibv_mw_type) -> ibv_mw* {
                return refuse(EOPNOTSUPP);
            };
    }
    return context;
}

SHIM_EXPORT ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr)
{
    return pretence().no_srq ? refuse(EOPNOTSUPP) : REAL_VERB(ibv_create_srq)(pd, srq_init_attr);
}

SHIM_EXPORT int ibv_get_async_event(ibv_context* context, ibv_async_event* event)
{
    while (REAL_VERB(ibv_get_async_event)(context, event) == 0) {
        if (!pretence().no_port_active || event->event_type != IBV_EVENT_PORT_ACTIVE)
            return 0;
        ibv_ack_async_event(event);
    }
    return -1;
}

// ---- Registrations

SHIM_EXPORT ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, std::size_t length, int access)
{
    return register_memory(pd, addr, length, reinterpret_cast<std::uintptr_t>(addr), access);
}

SHIM_EXPORT ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova,
                                    int access)
{
    return register_memory(pd, addr, length, iova, access);
}

SHIM_EXPORT ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova,
                                     unsigned access)
{
    return register_memory(pd, addr, length, iova, access);
}

SHIM_EXPORT int ibv_dereg_mr(ibv_mr* mr)
{
    const auto held = lock(); // Or a new registration might take the address first.
    const int error = REAL_VERB(ibv_dereg_mr)(mr);
    for (Registration& one : locked_record().registrations) {
        if (error == 0 && one.handle == mr)
            one.handle = nullptr;
    }
    return error;
}

// ---- Queue pairs

SHIM_EXPORT ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr)
{
    const std::uint32_t depth = qp_init_attr->cap.max_send_wr;
    ibv_qp* made = REAL_VERB(ibv_create_qp)(pd, qp_init_attr);
    if (made && pretence().records) {
        const auto held = lock();
        locked_record().queue_pairs.push_back({made, depth});
    }
    return made;
}

SHIM_EXPORT int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask)
{
    if (const int error = REAL_VERB(ibv_modify_qp)(qp, attr, attr_mask))
        return error;
    update_record_of(qp, [&](QueuePair& pair) {
        if (attr_mask & IBV_QP_MAX_QP_RD_ATOMIC)
            pair.reads_allowed = attr->max_rd_atomic;
        if (pretence().ece && (attr_mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_RTR)
            pair.ece_in_use = ece_options_of(pair);
    });
    return 0;
}

SHIM_EXPORT int ibv_destroy_qp(ibv_qp* qp)
{
    update_record_of(qp, [](QueuePair& pair) { pair.handle = nullptr; });
    return REAL_VERB(ibv_destroy_qp)(qp);
}

SHIM_EXPORT int ibv_query_ece(ibv_qp* qp, ibv_ece* ece)
{
    if (!pretence().ece)
        return REAL_VERB(ibv_query_ece)(qp, ece);
    update_record_of(qp, [&](QueuePair& pair) { *ece = {ece_vendor, ece_options_of(pair), 0}; });
    return 0;
}

SHIM_EXPORT int ibv_set_ece(ibv_qp* qp, ibv_ece* ece)
{
    if (!pretence().ece)
        return REAL_VERB(ibv_set_ece)(qp, ece);
    if (ece->vendor_id != ece_vendor || ece->comp_mask != 0)
        return errno = EINVAL;
    update_record_of(qp, [&](QueuePair& pair) {
        pair.ece_given = ece->options;
        ece->options = ece_options_of(pair);
    });
    return 0;
}

} // namespace weft::test::shim
