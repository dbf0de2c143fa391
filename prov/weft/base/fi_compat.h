// What differs between the headers of libfabric 1.17 and 2. The plugin can be built with either.
#pragma once

#include <rdma/fabric.h>

#include <cstddef>
#include <cstdint>

namespace weft::compat {

// Programs still pass these, but the headers of libfabric 2 drop them or warn of them.
inline constexpr int mr_basic = 1 << 0;                         // FI_MR_BASIC
inline constexpr int mr_scalable = 1 << 1;                      // FI_MR_SCALABLE
inline constexpr std::uint64_t order_strict = 0x1ff;            // FI_ORDER_STRICT
inline constexpr std::uint64_t reg_mr = std::uint64_t{1} << 59; // FI_REG_MR
inline constexpr std::uint32_t prov_specific = 1U << 31;        // FI_PROV_SPECIFIC

// libfabric 1.17 lacks these.
inline constexpr std::uint32_t sockaddr_ip = 17;                   // FI_SOCKADDR_IP
inline constexpr unsigned cntr_events_bytes = 1;                   // FI_CNTR_EVENTS_BYTES
inline constexpr std::uint64_t mr_dmabuf = std::uint64_t{1} << 40; // FI_MR_DMABUF

// FI_OPT_*, from 1.18 and later. FI_OPT_MAX_* and then FI_OPT_INJECT_* each come in the order of
// untagged messages, tagged messages, RMA and atomics.
inline constexpr int opt_cuda_api_permitted = 10;
inline constexpr int opt_shared_memory_permitted = 11;
inline constexpr int opt_max_msg_size = 12;

// A member of fi_domain_attr after tclass. fi_getinfo's replies have the size of the running
// libfabric, whatever the program was built with. Hints are as long only as their API version says:
// they may come from a second, older libfabric in the process, such as the one that oneCCL loads.
template <class Value>
struct DomainField {
    const char* name;
    std::uint32_t since;
    std::size_t offset; // from the end of the structure in 1.17

    Value get(const fi_domain_attr* hint, std::uint32_t version) const
    {
        if (!hint || !exists() || version < since)
            return 0;
        return *reinterpret_cast<const Value*>(reinterpret_cast<const std::byte*>(hint) + at());
    }

    void set(fi_domain_attr* attributes, Value value) const
    {
        if (exists())
            *reinterpret_cast<Value*>(reinterpret_cast<std::byte*>(attributes) + at()) = value;
    }

    bool exists() const { return fi_version() >= since; }
    constexpr std::size_t at() const
    {
        return offsetof(fi_domain_attr, tclass) + sizeof(std::size_t) + offset;
    }
};

inline constexpr DomainField<std::size_t> max_ep_auth_key{"max_ep_auth_key", FI_VERSION(1, 20), 0};
inline constexpr DomainField<std::uint32_t> max_group_id{"max_group_id", FI_VERSION(2, 0), 8};
inline constexpr DomainField<std::uint64_t> max_cntr_value{"max_cntr_value", FI_VERSION(2, 5), 16};
inline constexpr DomainField<std::uint64_t> max_err_cntr_value{"max_err_cntr_value",
                                                               FI_VERSION(2, 5), 24};

static_assert(sizeof(std::size_t) == 8, "the offsets are those of a 64-bit host");
#if FI_MAJOR_VERSION >= 2
static_assert(max_ep_auth_key.at() == offsetof(fi_domain_attr, max_ep_auth_key));
static_assert(max_group_id.at() == offsetof(fi_domain_attr, max_group_id));
#endif

} // namespace weft::compat
