#include "api/attributes.h"

#include <strings.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/settings.h"
#include "base/text.h"
#include "mem/cursor.h"
#include "mem/device/discovery.h"
#include "wire/frame.h"

namespace weft::attr {
namespace {

// FI_PROGRESS_CONTROL_UNIFIED, from libfabric 2.0 on. It only promises weft more.
constexpr unsigned control_unified = 3;

// An enum as the application wrote it, which may be a value that these headers do not know.
template <class Enum>
unsigned raw(const Enum& field)
{
    return load<unsigned>(&field);
}

class HintCheck {
public:
    explicit HintCheck(const Kind& for_kind) : kind(for_kind) {}

    void contexts(std::string_view field, std::size_t asked)
    {
        if (asked != FI_SHARED_CONTEXT)
            at_most(field, asked, kind.most_contexts);
    }

    void at_most(std::string_view field, std::uint64_t asked, std::uint64_t most)
    {
        if (asked > most)
            fail(field, concat(asked), concat("at most ", most));
    }

    void within(std::string_view field, std::uint64_t asked, std::uint64_t offered, fi_type type)
    {
        if (asked & ~offered)
            fail(field, flag_names(asked & ~offered, type), flag_names(offered, type));
    }

    // 0 is no hint at all.
    void one_of(std::string_view field, unsigned asked, std::initializer_list<unsigned> offered,
                std::string_view names)
    {
        if (asked != 0 && std::ranges::find(offered, asked) == offered.end())
            fail(field, concat(asked), names);
    }

    void named(std::string_view field, const char* asked)
    {
        if (asked && strcasecmp(asked, provider_name) != 0)
            fail(field, concat("'", printable(asked), "'"), concat("'", provider_name, "'"));
    }

    void fail(std::string_view field, std::string_view asked, std::string_view offered)
    {
        if (!unmet)
            unmet = concat(field, ": asked for ", asked, ", and weft offers ", offered);
    }

    const Kind& kind;
    std::optional<std::string> unmet;

private:
    static std::string flag_names(std::uint64_t flags, fi_type type)
    {
        if (flags == 0)
            return "none";
        std::array<char, 512> names{};
        fi_tostr_r(names.data(), names.size(), &flags, type);
        return names.front() ? std::string{names.data()} : "0x" + hex(flags);
    }
};

bool has_several_contexts(const fi_info& hints)
{
    const auto is_several = [](std::size_t count) {
        return count > 1 && count != FI_SHARED_CONTEXT;
    };
    return hints.ep_attr &&
           (is_several(hints.ep_attr->tx_ctx_cnt) || is_several(hints.ep_attr->rx_ctx_cnt));
}

// A capability of the other direction is accepted, as libfabric's own providers do.
void check_attributes(HintCheck& check, const fi_tx_attr& tx)
{
    check.within("tx_attr->caps", tx.caps, check.kind.caps, FI_TYPE_CAPS);
    check.within("tx_attr->op_flags", tx.op_flags, check.kind.tx_op_flags, FI_TYPE_OP_FLAGS);
    check.within("tx_attr->msg_order", tx.msg_order, check.kind.order, FI_TYPE_MSG_ORDER);
    check.within("tx_attr->comp_order", tx.comp_order, 0, FI_TYPE_MSG_ORDER);
    check.at_most("tx_attr->inject_size", tx.inject_size, inject_size);
    check.at_most("tx_attr->size", tx.size, largest_queue_size);
    check.at_most("tx_attr->iov_limit", tx.iov_limit, iov_limit);
    check.at_most("tx_attr->rma_iov_limit", tx.rma_iov_limit,
                  check.kind.has_one_sided() ? range_limit : 0);
}

void check_attributes(HintCheck& check, const fi_rx_attr& rx)
{
    check.within("rx_attr->caps", rx.caps, check.kind.caps, FI_TYPE_CAPS);
    check.within("rx_attr->op_flags", rx.op_flags, rx_op_flags, FI_TYPE_OP_FLAGS);
    check.within("rx_attr->msg_order", rx.msg_order, check.kind.order, FI_TYPE_MSG_ORDER);
    check.within("rx_attr->comp_order", rx.comp_order, 0, FI_TYPE_MSG_ORDER);
    check.at_most("rx_attr->size", rx.size, largest_queue_size);
    check.at_most("rx_attr->iov_limit", rx.iov_limit, iov_limit);
}

void check_attributes(HintCheck& check, const fi_ep_attr& ep)
{
    check.one_of("ep_attr->type", raw(ep.type), {check.kind.code},
                 "FI_EP_RDM, FI_EP_MSG and FI_EP_DGRAM");
    check.one_of("ep_attr->protocol", ep.protocol, {protocol}, "its own");
    check.at_most("ep_attr->protocol_version", ep.protocol_version, wire_version);
    check.at_most("ep_attr->max_msg_size", ep.max_msg_size, check.kind.max_message_size);
    if (!check.kind.has_one_sided())
        check.at_most("ep_attr->max_order_*_size",
                      ep.max_order_raw_size | ep.max_order_war_size | ep.max_order_waw_size, 0);
    // All ones means any size.
    if (ep.max_order_raw_size != SIZE_MAX)
        check.at_most("ep_attr->max_order_raw_size", ep.max_order_raw_size, max_message_size);
    check.at_most("ep_attr->max_order_war_size", ep.max_order_war_size, snapshot_max);
    if (ep.max_order_waw_size != SIZE_MAX)
        check.at_most("ep_attr->max_order_waw_size", ep.max_order_waw_size, max_message_size);
    check.contexts("ep_attr->tx_ctx_cnt", ep.tx_ctx_cnt);
    check.contexts("ep_attr->rx_ctx_cnt", ep.rx_ctx_cnt);
    if (std::max(ep.tx_ctx_cnt, ep.rx_ctx_cnt) == FI_SHARED_CONTEXT &&
        ep.tx_ctx_cnt != ep.rx_ctx_cnt && std::min(ep.tx_ctx_cnt, ep.rx_ctx_cnt) > 1)
        check.fail("ep_attr->*_ctx_cnt", "a shared context beside several", "one or the other");
    check.at_most("ep_attr->auth_key_size", ep.auth_key_size, longest_job_key);
}

void check_attributes(HintCheck& check, const fi_domain_attr& domain)
{
    check.named("domain_attr->name", domain.name);
    check.at_most("domain_attr->threading", raw(domain.threading), FI_THREAD_ENDPOINT);
    check.at_most("domain_attr->control_progress", raw(domain.control_progress), control_unified);
    check.at_most("domain_attr->data_progress", raw(domain.data_progress), control_unified);
    check.at_most("domain_attr->resource_mgmt", raw(domain.resource_mgmt), FI_RM_ENABLED);
    check.at_most("domain_attr->av_type", raw(domain.av_type), FI_AV_TABLE);
    check.at_most("domain_attr->mr_key_size", domain.mr_key_size, sizeof(std::uint64_t));
    check.at_most("domain_attr->cq_data_size", domain.cq_data_size, sizeof(std::uint64_t));
    check.at_most("domain_attr->cq_cnt", domain.cq_cnt, objects_per_domain);
    check.at_most("domain_attr->ep_cnt", domain.ep_cnt, objects_per_domain);
    check.at_most("domain_attr->tx_ctx_cnt", domain.tx_ctx_cnt, objects_per_domain);
    check.at_most("domain_attr->rx_ctx_cnt", domain.rx_ctx_cnt, objects_per_domain);
    check.at_most("domain_attr->max_ep_tx_ctx", domain.max_ep_tx_ctx, check.kind.most_contexts);
    check.at_most("domain_attr->max_ep_rx_ctx", domain.max_ep_rx_ctx, check.kind.most_contexts);
    check.at_most("domain_attr->max_ep_stx_ctx", domain.max_ep_stx_ctx, objects_per_domain);
    check.at_most("domain_attr->max_ep_srx_ctx", domain.max_ep_srx_ctx, objects_per_domain);
    check.at_most("domain_attr->cntr_cnt", domain.cntr_cnt, objects_per_domain);
    check.at_most("domain_attr->mr_iov_limit", domain.mr_iov_limit, iov_limit);
    check.at_most("domain_attr->mr_cnt", domain.mr_cnt, regions_per_domain);
    check.within("domain_attr->caps", domain.caps, domain_caps, FI_TYPE_CAPS);
    check.at_most("domain_attr->auth_key_size", domain.auth_key_size, longest_job_key);
    check.at_most("domain_attr->max_err_data", domain.max_err_data, error_text_size);
}

void check_attributes(HintCheck& check, const fi_fabric_attr& fabric)
{
    check.named("fabric_attr->name", fabric.name);
}

bool asks_for_device_memory(const fi_info& hints)
{
    return (hints.caps | (hints.tx_attr ? hints.tx_attr->caps : 0) |
            (hints.rx_attr ? hints.rx_attr->caps : 0)) &
           FI_HMEM;
}

// Only this loads a driver, so it comes after the other checks.
void check_device_memory(HintCheck& check, const fi_domain_attr* domain)
try {
    if (!check.unmet)
        device::find_driver();
    if (domain && !(domain->mr_mode & FI_MR_HMEM))
        check.fail("domain_attr->mr_mode", "FI_HMEM without FI_MR_HMEM", "it only with that mode");
} catch (const Error& error) {
    check.fail("caps", "FI_HMEM", concat("no device memory: ", error.what()));
}

} // namespace

const Kind& kind_of(const fi_info& info)
{
    const auto* named = std::ranges::find_if(kinds, [&](const Kind& kind) {
        return info.ep_attr && raw(info.ep_attr->type) == kind.code;
    });
    return named != kinds.end() ? *named : kinds.front();
}

std::optional<std::string> find_unmet(const fi_info& hints, const Kind& kind)
{
    // Mode bits, the prefix size and the tag format need no check: weft asks for nothing.
    // Nor does a traffic class, which is only a preference.
    HintCheck check{kind};
    check.within("caps", hints.caps, kind.caps, FI_TYPE_CAPS);
    if ((hints.caps & FI_SOURCE_ERR) && !(hints.caps & FI_SOURCE))
        check.fail("caps", "FI_SOURCE_ERR", "it only with FI_SOURCE");
    if ((hints.caps & FI_COLLECTIVE) && has_several_contexts(hints))
        check.fail("caps", "FI_COLLECTIVE", "it only with one context");
    if (hints.handle && kind.type != EndpointType::connected)
        check.fail("handle", "a passive endpoint or a connection request", "those for FI_EP_MSG");
    const auto check_all = [&](const auto*... attributes) {
        ((attributes ? check_attributes(check, *attributes) : void()), ...);
    };
    check_all(hints.ep_attr, hints.tx_attr, hints.rx_attr, hints.domain_attr, hints.fabric_attr);
    if (asks_for_device_memory(hints))
        check_device_memory(check, hints.domain_attr);
    return check.unmet;
}

std::optional<std::string> find_unmet_by_all(const fi_info& hints)
{
    const auto meets_hints = [&](const Kind& kind) { return !find_unmet(hints, kind); };
    return std::ranges::any_of(kinds, meets_hints) ? std::nullopt
                                                   : find_unmet(hints, kind_of(hints));
}

void require(const fi_info& info, std::string_view what)
{
    // A program may take what is offered unasked, and then make a scalable endpoint of it.
    fi_info wanted = info;
    wanted.caps &= has_several_contexts(info) ? ~FI_COLLECTIVE : UINT64_MAX;
    if (const auto unmet = find_unmet(wanted, kind_of(info)))
        throw Error(FI_EINVAL, "cannot open ", what, " with this ", *unmet);
}

void require(const fi_tx_attr* transmit, const fi_rx_attr* receive)
{
    fi_info info{};
    info.tx_attr = const_cast<fi_tx_attr*>(transmit);
    info.rx_attr = const_cast<fi_rx_attr*>(receive);
    require(info, "a context");
}

std::uint64_t granted_caps(const fi_info& hints, const Kind& kind)
{
    if (hints.caps == 0) {
        return (kind.caps & ~only_on_request & ~(has_several_contexts(hints) ? FI_COLLECTIVE : 0)) |
               (asks_for_device_memory(hints) ? FI_HMEM : 0);
    }
    std::uint64_t granted = hints.caps | comm_caps;
    granted |= hints.tx_attr ? hints.tx_attr->caps & tx_caps & ~(FI_SEND | local_access) : 0;
    granted |= hints.rx_attr ? hints.rx_attr->caps & rx_caps & ~(FI_RECV | remote_access) : 0;

    // With no kind of transfer named, the directions that are named tell which is meant.
    constexpr std::uint64_t message_directions = FI_SEND | FI_RECV;
    constexpr std::uint64_t access_directions = local_access | remote_access;
    if (!(granted & (message_caps | one_sided_caps | FI_COLLECTIVE))) {
        const bool means_messages =
            granted & (message_directions | FI_DIRECTED_RECV | FI_MULTI_RECV);
        const bool means_one_sided = granted & (access_directions | FI_RMA_EVENT);
        granted |= means_messages || !means_one_sided ? message_caps | FI_DIRECTED_RECV : 0;
        granted |= means_one_sided || !means_messages ? one_sided_caps : 0;
    }
    if ((granted & (message_caps | FI_COLLECTIVE)) && !(granted & message_directions))
        granted |= message_directions;
    if ((granted & one_sided_caps) && !(granted & access_directions))
        granted |= access_directions;
    granted |= granted & FI_RECV ? FI_MULTI_RECV : 0;
    granted |= granted & FI_SOURCE_ERR ? FI_SOURCE : 0;
    return granted & kind.caps;
}

// The labels become the classes of RFC 4594 that are nearest in meaning.
std::uint8_t dscp_of(std::uint32_t traffic_class)
{
    switch (traffic_class) {
    case FI_TC_SCAVENGER:
        return 8;
    case FI_TC_BULK_DATA:
        return 10;
    case FI_TC_LOW_LATENCY:
        return 18;
    case FI_TC_DEDICATED_ACCESS:
        return 46;
    case FI_TC_NETWORK_CTRL:
        return 48;
    default:
        return fi_tc_dscp_get(traffic_class) < 64 ? fi_tc_dscp_get(traffic_class) : 0;
    }
}

} // namespace weft::attr
