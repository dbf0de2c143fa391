// What fi_getinfo offers, and how it answers each hint.
#include "base/fi_compat.h"
#include "support/window.h"

#include <dlfcn.h>
#include <netinet/in.h>

#include <cstring>

namespace weft::test {

namespace {

constexpr std::uint64_t all_caps = FI_MSG | FI_TAGGED | FI_SEND | FI_RECV | FI_DIRECTED_RECV |
                                   FI_SOURCE | FI_MULTI_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM |
                                   FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE | FI_REMOTE_READ |
                                   FI_REMOTE_WRITE | FI_RMA_EVENT | FI_FENCE | FI_TRIGGER |
                                   FI_NAMED_RX_CTX | FI_SHARED_AV | FI_COLLECTIVE;
constexpr std::uint64_t all_orders = compat::order_strict | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW |
                                     FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_RAR |
                                     FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR |
                                     FI_ORDER_ATOMIC_WAW;
constexpr std::size_t largest_queue = std::size_t{1} << 24;

// A numeric field of fi_info, and a value to hint for it.
struct Hint {
    const char* field;
    std::uint64_t value;
    void (*set)(fi_info& info, std::uint64_t value);
    std::uint64_t (*get)(const fi_info& info);
};

// clang-format off
#define HINT(field, wanted)                                                                        \
    Hint{#field, (wanted),                                                                         \
         [](fi_info& info, std::uint64_t value) {                                                  \
             info.field = static_cast<decltype(info.field)>(value);                                \
         },                                                                                        \
         [](const fi_info& info) { return static_cast<std::uint64_t>(info.field); }}
// clang-format on

constexpr Hint echoed[] = {
    HINT(addr_format, FI_SOCKADDR_IN),
    HINT(ep_attr->type, FI_EP_RDM),
    HINT(ep_attr->type, FI_EP_MSG),
    HINT(ep_attr->type, FI_EP_DGRAM),
    HINT(ep_attr->tx_ctx_cnt, max_contexts),
    HINT(ep_attr->rx_ctx_cnt, max_contexts),
    HINT(ep_attr->tx_ctx_cnt, FI_SHARED_CONTEXT),
    HINT(ep_attr->rx_ctx_cnt, FI_SHARED_CONTEXT),
    HINT(domain_attr->max_ep_tx_ctx, max_contexts),
    HINT(domain_attr->max_ep_rx_ctx, max_contexts),
    HINT(tx_attr->op_flags, FI_COMPLETION | FI_DELIVERY_COMPLETE),
    HINT(tx_attr->msg_order, all_orders),
    HINT(tx_attr->inject_size, inject_size),
    HINT(tx_attr->iov_limit, iov_limit),
    HINT(tx_attr->rma_iov_limit, rma_iov_limit),
    HINT(tx_attr->size, largest_queue),
    HINT(rx_attr->op_flags, FI_COMPLETION | FI_MULTI_RECV),
    HINT(rx_attr->msg_order, all_orders),
    HINT(rx_attr->iov_limit, iov_limit),
    HINT(rx_attr->size, largest_queue),
    HINT(ep_attr->max_msg_size, INT64_MAX),
    HINT(ep_attr->max_order_raw_size, INT64_MAX),
    HINT(ep_attr->max_order_raw_size, SIZE_MAX),
    HINT(ep_attr->max_order_war_size, snapshot_max),
    HINT(ep_attr->max_order_waw_size, INT64_MAX),
    HINT(ep_attr->max_order_waw_size, SIZE_MAX),
    HINT(domain_attr->mr_mode, compat::mr_basic),
    HINT(domain_attr->mr_mode, compat::mr_scalable),
    HINT(domain_attr->mr_mode, FI_MR_VIRT_ADDR),
    HINT(domain_attr->mr_mode, FI_MR_PROV_KEY),
    HINT(domain_attr->mr_key_size, 8),
    HINT(domain_attr->mr_iov_limit, iov_limit),
    HINT(domain_attr->cntr_cnt, 65536),
    HINT(domain_attr->threading, FI_THREAD_SAFE),
    HINT(domain_attr->threading, FI_THREAD_FID),
    HINT(domain_attr->threading, FI_THREAD_DOMAIN),
    HINT(domain_attr->threading, FI_THREAD_COMPLETION),
    HINT(domain_attr->threading, FI_THREAD_ENDPOINT),
    HINT(domain_attr->control_progress, FI_PROGRESS_AUTO),
    HINT(domain_attr->data_progress, FI_PROGRESS_MANUAL),
    HINT(domain_attr->data_progress, FI_PROGRESS_AUTO),
    HINT(domain_attr->resource_mgmt, FI_RM_ENABLED),
    HINT(domain_attr->av_type, FI_AV_MAP),
    HINT(domain_attr->av_type, FI_AV_TABLE),
    HINT(domain_attr->cq_data_size, 8),
};

constexpr Hint refused[] = {
    HINT(caps, FI_RMA | FI_RMA_PMEM),
    HINT(caps, FI_MSG | FI_MULTICAST),
    HINT(caps, FI_MSG | FI_HMEM),
    HINT(caps, FI_MSG | FI_SOURCE_ERR),
    HINT(addr_format, FI_ADDR_PSMX2),
    HINT(tx_attr->caps, FI_MULTICAST),
    HINT(tx_attr->op_flags, FI_COMMIT_COMPLETE),
    HINT(tx_attr->comp_order, compat::order_strict),
    HINT(tx_attr->inject_size, inject_size + 1),
    HINT(tx_attr->size, largest_queue + 1),
    HINT(tx_attr->iov_limit, iov_limit + 1),
    HINT(tx_attr->rma_iov_limit, rma_iov_limit + 1),
    HINT(rx_attr->caps, FI_MULTICAST),
    HINT(rx_attr->comp_order, compat::order_strict),
    HINT(rx_attr->size, largest_queue + 1),
    HINT(rx_attr->iov_limit, iov_limit + 1),
    HINT(ep_attr->type, FI_EP_SOCK_STREAM),
    HINT(ep_attr->protocol, FI_PROTO_PSMX2),
    HINT(ep_attr->max_msg_size, SIZE_MAX),
    HINT(ep_attr->max_order_raw_size, SIZE_MAX - 1),
    HINT(ep_attr->max_order_war_size, snapshot_max + 1),
    HINT(ep_attr->max_order_war_size, SIZE_MAX),
    HINT(ep_attr->max_order_waw_size, SIZE_MAX - 1),
    HINT(ep_attr->tx_ctx_cnt, max_contexts + 1),
    HINT(ep_attr->rx_ctx_cnt, max_contexts + 1),
    HINT(domain_attr->cq_data_size, 9),
    HINT(domain_attr->max_ep_tx_ctx, max_contexts + 1),
    HINT(domain_attr->max_ep_rx_ctx, max_contexts + 1),
    HINT(domain_attr->cntr_cnt, 65537),
    HINT(domain_attr->mr_key_size, 9),
    HINT(domain_attr->mr_iov_limit, iov_limit + 1),
    HINT(domain_attr->caps, FI_COLLECTIVE),
};

Info offer(const fi_info* hints, Where where = {})
{
    Info info = find_info(hints);
    if (!info)
        fail("weft offers nothing", where);
    return info;
}

Info offer_for_caps(std::uint64_t caps)
{
    const Info hints = weft_hints();
    hints->caps = caps;
    return offer(hints.get());
}

void check_refused(const Info& hints, const char* field)
{
    const Note note{"field", field};
    const std::string log = stderr_of([&] { CHECK(!find_info(hints.get())); });
    CHECK_CONTAINS(log, std::string{"cannot meet hint "} + field);
}

} // namespace

TEST(the_offer_is_what_the_manual_says)
{
    const Info info = offer(weft_hints().get());
    CHECK_EQ(info->caps, all_caps);
    CHECK_EQ(info->mode | info->tx_attr->mode | info->rx_attr->mode | info->domain_attr->mode, 0);
    CHECK_EQ(info->addr_format, FI_FORMAT_UNSPEC);
    CHECK(info->src_addr != nullptr && info->dest_addr == nullptr);
    CHECK_EQ(info->src_addrlen, 48);
    CHECK_EQ(info->tx_attr->inject_size, inject_size);
    CHECK_EQ(info->tx_attr->iov_limit, iov_limit);
    CHECK_EQ(info->rx_attr->iov_limit, iov_limit);
    CHECK(info->tx_attr->msg_order & info->rx_attr->msg_order & FI_ORDER_SAS);
    CHECK_EQ(info->tx_attr->comp_order | info->rx_attr->comp_order, 0);
    CHECK_EQ(info->ep_attr->type, FI_EP_RDM);
    CHECK_EQ(info->ep_attr->max_msg_size, INT64_MAX);
    CHECK_EQ(info->ep_attr->mem_tag_format >> 63, 1); // Leading zeros would be unusable bits.
    CHECK_EQ(info->domain_attr->threading, FI_THREAD_SAFE);
    CHECK_EQ(info->domain_attr->data_progress, FI_PROGRESS_MANUAL);
    CHECK_EQ(info->domain_attr->control_progress, FI_PROGRESS_AUTO);
    CHECK_EQ(info->domain_attr->mr_mode, 0);
    CHECK_EQ(info->domain_attr->cq_data_size, 8);
    CHECK_EQ(std::string{"weft"}, info->domain_attr->name);
    CHECK_EQ(std::string{"weft"}, info->fabric_attr->name);
}

// Version 0 with no hints is MPICH's first call.
TEST(with_no_hints_weft_is_listed_first_and_under_no_utility_provider)
{
    restart_with("FI_PROVIDER", "weft");
    for (const std::uint32_t version : {0, FI_VERSION(1, 5), FI_VERSION(1, 17)}) {
        const Note note{"version", version};
        fi_info* list = nullptr;
        CHECK_EQ(fi_getinfo(version, nullptr, nullptr, 0, nullptr, &list), 0);
        const Info owner{list};
        CHECK_EQ(list->ep_attr->type, FI_EP_RDM);
        for (const fi_info* entry = list; entry != nullptr; entry = entry->next)
            CHECK_EQ(std::string{"weft"}, entry->fabric_attr->prov_name);
    }
}

TEST(hints_may_lack_their_attributes)
{
    restart_with("FI_PROVIDER", "weft");
    fi_info hints{};
    hints.caps = FI_TAGGED;
    CHECK_EQ(offer(&hints)->caps & (FI_TAGGED | FI_MSG), FI_TAGGED);
}

TEST(hints_that_can_be_met_come_back)
{
    for (const Hint& hint : echoed) {
        const Note note{"field", hint.field};
        const Info hints = weft_hints();
        hint.set(*hints, hint.value);
        CHECK_EQ(hint.get(*offer(hints.get())), hint.value);
    }
}

TEST(an_auth_key_in_the_hints_comes_back_as_a_copy_unless_it_is_too_long)
{
    constexpr std::size_t longest = 1024;
    const auto check_key_in = [](auto attributes_of) {
        for (const std::size_t size : {std::size_t{1}, longest, longest + 1}) {
            const Note note{"size", size};
            const Bytes key = pattern(size, size);
            const Info hints = weft_hints();
            auto& wanted = *((*hints).*attributes_of);
            wanted.auth_key = static_cast<std::uint8_t*>(std::malloc(size));
            wanted.auth_key_size = size;
            std::copy(key.begin(), key.end(), wanted.auth_key);

            const Info info = find_info(hints.get());
            CHECK_EQ(info != nullptr, size <= longest);
            if (info) {
                const auto& granted = *((*info).*attributes_of);
                CHECK_NE(granted.auth_key, wanted.auth_key);
                check_same({granted.auth_key, granted.auth_key_size}, key);
            }
        }
    };
    check_key_in(&fi_info::ep_attr);
    check_key_in(&fi_info::domain_attr);
}

TEST(hints_that_cannot_be_met_are_refused_and_named_in_the_log)
{
    restart_with("FI_LOG_LEVEL", "info");
    for (const Hint& hint : refused) {
        const Note note{"value", hint.value};
        const Info hints = weft_hints();
        hint.set(*hints, hint.value);
        check_refused(hints, hint.field);
    }

    Info hints = weft_hints();
    hints->domain_attr->name = strdup("another");
    check_refused(hints, "domain_attr->name");
    hints = weft_hints();
    hints->fabric_attr->name = strdup("another");
    check_refused(hints, "fabric_attr->name");
}

TEST(modes_that_the_application_offers_are_declined)
{
    const Info hints = weft_hints();
    hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_MSG_PREFIX | FI_RX_CQ_DATA;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY |
                                  FI_MR_ENDPOINT | FI_MR_RAW | FI_MR_RMA_EVENT;
    const Info info = offer(hints.get());
    CHECK_EQ(info->mode, 0);
    CHECK_EQ(info->domain_attr->mr_mode, 0);

    hints->domain_attr->mr_mode &= ~FI_MR_LOCAL; // Now these two are what it asks for.
    CHECK_EQ(offer(hints.get())->domain_attr->mr_mode, FI_MR_VIRT_ADDR | FI_MR_PROV_KEY);
}

// A program may open its vector with the type that it was offered, or with one of its own.
TEST(the_type_of_vector_is_left_open_unless_it_is_hinted)
{
    CHECK_EQ(offer(weft_hints().get())->domain_attr->av_type, FI_AV_UNSPEC);
}

TEST(a_traffic_class_is_granted_as_asked)
{
    const Info hints = weft_hints();
    hints->tx_attr->tclass = FI_TC_LOW_LATENCY;
    hints->domain_attr->tclass = FI_TC_BULK_DATA;
    const Info info = offer(hints.get());
    CHECK_EQ(info->tx_attr->tclass, FI_TC_LOW_LATENCY);
    CHECK_EQ(info->domain_attr->tclass, FI_TC_BULK_DATA);
}

TEST(primary_capabilities_and_source_are_granted_only_when_asked_for)
{
    constexpr std::uint64_t optional =
        FI_MSG | FI_TAGGED | FI_SEND | FI_RECV | FI_DIRECTED_RECV | FI_SOURCE;
    const auto granted = [](std::uint64_t caps) { return offer_for_caps(caps)->caps & optional; };
    CHECK_EQ(granted(FI_MSG), FI_MSG | FI_SEND | FI_RECV);
    CHECK_EQ(granted(FI_TAGGED | FI_SEND), FI_TAGGED | FI_SEND);
    CHECK_EQ(granted(FI_TAGGED | FI_RECV | FI_DIRECTED_RECV),
             FI_TAGGED | FI_RECV | FI_DIRECTED_RECV);
    CHECK_EQ(granted(FI_MSG | FI_SOURCE), FI_MSG | FI_SEND | FI_RECV | FI_SOURCE);
    CHECK_EQ(granted(FI_REMOTE_COMM) & (FI_MSG | FI_TAGGED | FI_SOURCE), FI_MSG | FI_TAGGED);
}

TEST(source_errors_and_user_ids_are_granted_only_when_asked_for)
{
    constexpr std::uint64_t optional = FI_SOURCE_ERR | FI_AV_USER_ID;
    const auto granted = [](std::uint64_t caps) { return offer_for_caps(caps)->caps & optional; };
    CHECK_EQ(granted(0), 0);
    CHECK_EQ(granted(FI_MSG | FI_SOURCE), 0);
    CHECK_EQ(granted(FI_MSG | FI_SOURCE | FI_SOURCE_ERR), FI_SOURCE_ERR);
    CHECK_EQ(granted(FI_MSG | FI_AV_USER_ID), FI_AV_USER_ID);
    CHECK(offer_for_caps(FI_MSG | FI_SHARED_AV)->domain_attr->caps & FI_SHARED_AV);
}

TEST(each_type_of_endpoint_is_listed_in_order_if_it_meets_the_hints)
{
    const auto types_for = [](const Hint& hint) {
        const Info hints = weft_hints();
        hint.set(*hints, hint.value);
        const Info list = offer(hints.get());
        std::vector<fi_ep_type> types;
        for (const fi_info* entry = list.get(); entry != nullptr; entry = entry->next) {
            const fi_domain_attr& domain = *entry->domain_attr;
            types.push_back(entry->ep_attr->type);
            CHECK_EQ(domain.max_ep_tx_ctx, types.back() == FI_EP_RDM ? max_contexts : 1);
            CHECK_EQ(domain.max_ep_rx_ctx, domain.max_ep_tx_ctx);
            CHECK_GT(std::min(domain.max_ep_stx_ctx, domain.max_ep_srx_ctx), 0);
        }
        return types;
    };
    const std::vector all{FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM};
    CHECK(types_for(HINT(caps, 0)) == all);
    CHECK(types_for(HINT(ep_attr->tx_ctx_cnt, FI_SHARED_CONTEXT)) == all);
    CHECK(types_for(HINT(ep_attr->rx_ctx_cnt, FI_SHARED_CONTEXT)) == all);
    CHECK(types_for(HINT(caps, FI_RMA)) == std::vector{FI_EP_RDM, FI_EP_MSG});
    CHECK(types_for(HINT(tx_attr->msg_order, FI_ORDER_SAS)) == std::vector{FI_EP_RDM, FI_EP_MSG});
    CHECK(types_for(HINT(caps, FI_MSG | FI_NAMED_RX_CTX)) == std::vector{FI_EP_RDM});
    CHECK(types_for(HINT(ep_attr->rx_ctx_cnt, 2)) == std::vector{FI_EP_RDM});
}

TEST(one_sided_capabilities_are_granted_only_when_asked_for)
{
    constexpr std::uint64_t directions = FI_READ | FI_WRITE | remote_rights;
    const auto granted = [](std::uint64_t caps) {
        return offer_for_caps(caps)->caps & ~(FI_LOCAL_COMM | FI_REMOTE_COMM);
    };
    CHECK_EQ(granted(FI_RMA), FI_RMA | directions);
    CHECK_EQ(granted(FI_ATOMIC | FI_FENCE), FI_ATOMIC | FI_FENCE | directions);
    CHECK_EQ(granted(FI_RMA | FI_REMOTE_WRITE), FI_RMA | FI_REMOTE_WRITE);
    CHECK_EQ(granted(FI_READ), FI_RMA | FI_ATOMIC | FI_READ);
    CHECK_EQ(granted(FI_TAGGED | FI_SEND | FI_RMA), FI_TAGGED | FI_SEND | FI_RMA | directions);
    for (const std::uint64_t messages_only : {FI_MSG, FI_TAGGED, FI_SEND, FI_RECV})
        CHECK_EQ(granted(messages_only) & (FI_RMA | FI_ATOMIC | directions | FI_TRIGGER), 0);
}

TEST(transmit_and_receive_capabilities_keep_to_their_own_side)
{
    const Info info = offer_for_caps(all_caps);
    constexpr std::uint64_t sending = FI_SEND | FI_READ | FI_WRITE | FI_FENCE;
    constexpr std::uint64_t receiving =
        FI_RECV | FI_DIRECTED_RECV | FI_SOURCE | FI_MULTI_RECV | remote_rights | FI_RMA_EVENT;
    CHECK_EQ(info->tx_attr->caps & (sending | receiving), sending);
    CHECK_EQ(info->rx_attr->caps & (sending | receiving), receiving);
}

TEST(an_offer_can_be_given_back_as_hints)
{
    const Info first = offer(hints_for({}).get());
    const Info second = offer(first.get());
    CHECK_EQ(second->caps, first->caps);
    CHECK_EQ(second->domain_attr->threading, first->domain_attr->threading);
}

TEST(node_and_service_give_the_source_or_the_destination)
{
    const Info hints = hints_for({.addr_format = FI_SOCKADDR_IN});
    const auto check_is_the_address = [](const void* address, std::size_t length) {
        CHECK_EQ(length, sizeof(sockaddr_in));
        CHECK_EQ(ntohl(static_cast<const sockaddr_in*>(address)->sin_addr.s_addr), INADDR_LOOPBACK);
        CHECK_EQ(ntohs(static_cast<const sockaddr_in*>(address)->sin_port), 4321);
    };

    const Info server = find_info(hints.get(), "127.0.0.1", "4321", FI_SOURCE);
    CHECK(server && server->dest_addr == nullptr);
    check_is_the_address(server->src_addr, server->src_addrlen);

    const Info client = find_info(hints.get(), "127.0.0.1", "4321");
    CHECK(client && client->src_addr != nullptr);
    check_is_the_address(client->dest_addr, client->dest_addrlen);

    CHECK(!find_info(hints.get(), "not an address", "4321", FI_NUMERICHOST));
}

TEST(the_node_settles_a_family_that_the_format_leaves_open)
{
    constexpr std::uint32_t sockaddr_ip = 17; // FI_SOCKADDR_IP, from libfabric 2.3 on
    for (const std::uint32_t format : {std::uint32_t{FI_SOCKADDR}, sockaddr_ip}) {
        const Info hints = hints_for({.addr_format = format});
        const Info v6 = find_info(hints.get(), "::1", "4321");
        CHECK(v6 && v6->addr_format == FI_SOCKADDR_IN6 && v6->dest_addrlen == sizeof(sockaddr_in6));
        CHECK(IN6_IS_ADDR_LOOPBACK(&static_cast<const sockaddr_in6*>(v6->dest_addr)->sin6_addr));
        const Info v4 = find_info(hints.get(), "127.0.0.1", "4321");
        CHECK(v4 && v4->addr_format == FI_SOCKADDR_IN);
    }
    CHECK(!find_info(hints_for({.addr_format = FI_SOCKADDR_IN}).get(), "::1", "4321"));
}

TEST(a_node_may_be_a_url)
{
    struct Case {
        const char* url;
        const char* node;
        const char* service;
    };
    for (const std::uint32_t format : {FI_FORMAT_UNSPEC, FI_SOCKADDR}) {
        const Info hints = hints_for({.addr_format = format});
        for (const Case& each : {Case{"fi_sockaddr_in://127.0.0.1:7471", "127.0.0.1", "7471"},
                                 Case{"fi_sockaddr://127.0.0.1:7471?qos=3", "127.0.0.1", "7471"},
                                 Case{"fi_sockaddr_in6://[::1]:7471", "::1", "7471"},
                                 Case{"fi_sockaddr_in6://[::1]", "::1", nullptr},
                                 Case{"fi_sockaddr_in://:7471", nullptr, "7471"}}) {
            const Note note{each.url, format};
            const Info given = find_info(hints.get(), each.url);
            const Info plain = find_info(hints.get(), each.node, each.service);
            CHECK(given && plain && given->dest_addrlen == plain->dest_addrlen);
            CHECK_EQ(std::memcmp(given->dest_addr, plain->dest_addr, plain->dest_addrlen), 0);
        }
        for (const char* url : {"fi_sockaddr_in://[::1]:7471", "fi_sockaddr_in://127.0.0.1:65536"})
            CHECK(!find_info(hints.get(), url, nullptr, FI_NUMERICHOST));
    }
}

TEST(hints_that_came_with_libfabric_2_are_met_or_refused)
{
    if (fi_version() < FI_VERSION(2, 5))
        not_applicable("this libfabric has no such hints");
    struct Tail {
        std::uint32_t tclass;
        std::size_t max_ep_auth_key;
        std::uint32_t max_group_id;
        std::uint64_t max_cntr_value;
        std::uint64_t max_err_cntr_value;
    };
    const auto tail_of = [](const Info& info) {
        return reinterpret_cast<std::byte*>(info->domain_attr) + offsetof(fi_domain_attr, tclass);
    };
    // The call that this program was linked to would drop them.
    const auto newest = reinterpret_cast<decltype(&fi_getinfo)>(dlsym(RTLD_DEFAULT, "fi_getinfo"));
    const auto ask = [&](Tail tail, std::uint64_t caps = 0,
                         std::uint32_t version = FI_VERSION(2, 5)) -> std::optional<Tail> {
        const Info hints = hints_for({});
        hints->caps |= caps;
        std::memcpy(tail_of(hints), &tail, sizeof tail);
        fi_info* found = nullptr;
        if (newest(version, nullptr, nullptr, 0, hints.get(), &found) != 0)
            return std::nullopt;
        std::memcpy(&tail, tail_of(Info{found}), sizeof tail);
        return tail;
    };

    CHECK(!ask({0, 2, 0, 0, 0}));
    CHECK(!ask({0, 0, 1, 0, 0}));
    // An older caller's hints may end before them.
    CHECK_EQ(ask({0, 80, 33, 0, 0}, 0, FI_VERSION(1, 10)).value().max_ep_auth_key, 0);
    for (const unsigned bit : {45, 46, 48}) // the new kinds of directed and multiple receive
        CHECK(!ask({}, std::uint64_t{1} << bit));
    const Tail granted = ask({0, 1, 0, 1000, UINT64_MAX}).value();
    CHECK_EQ(granted.max_ep_auth_key, 1);
    CHECK_EQ(granted.max_cntr_value, UINT64_MAX);
    CHECK_EQ(granted.max_err_cntr_value, UINT64_MAX);
}

// Version 0 with no hints is MPICH's first call, and `fi_info` gives its own version.
TEST(unless_it_is_named_weft_is_listed_but_not_offered_to_mpich)
{
    restart_with("FI_PROVIDER", "^psm3");
    const auto lists_weft = [](std::uint32_t version) {
        fi_info* list = nullptr;
        fi_getinfo(version, nullptr, nullptr, 0, nullptr, &list);
        const Info owner{list};
        while (list && list->fabric_attr->prov_name != std::string_view{"weft"})
            list = list->next;
        return list != nullptr;
    };
    CHECK(lists_weft(FI_VERSION(1, 17)));
    CHECK(!lists_weft(0));
}

} // namespace weft::test
