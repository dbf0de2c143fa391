// fi_getopt and fi_setopt, on each type of endpoint.
#include "fixture.h"

namespace weft::test {
namespace {

// The headers of libfabric 1.17 lack these FI_OPT_* values.
enum : std::uint8_t {
    cuda_api_permitted = 10,
    shared_memory_permitted,
    max_msg_size,
    max_tagged_size,
    max_rma_size,
    max_atomic_size,
    inject_msg_size,
    inject_tagged_size,
    inject_rma_size,
    inject_atomic_size,
    first_unknown_option
};

int set_option(fid& endpoint, int option, auto value)
{
    return fi_setopt(&endpoint, FI_OPT_ENDPOINT, option, &value, sizeof value);
}

template <class Value = std::size_t>
Value option_of(fid& endpoint, int option)
{
    std::array<Value, 2> values{};
    std::size_t length = sizeof values;
    CHECK_EQ(fi_getopt(&endpoint, FI_OPT_ENDPOINT, option, values.data(), &length), 0);
    CHECK_EQ(length, sizeof(Value));
    return values[0];
}

void check_carried_by(LinkKind link, const CountersView& counters)
{
    CHECK_GT(counters.total(Counter::messages_sent), 0);
    CHECK_EQ(counters.on(link, Counter::messages_sent), counters.total(Counter::messages_sent));
}

} // namespace

TEST(an_endpoint_that_is_denied_shared_memory_uses_tcp_and_keeps_its_name)
{
    const Setting both{"FI_WEFT_LINKS", "shm,tcp"};
    const SharedDomain domain = domain_for(FI_EP_RDM);
    for (const bool is_permitted : {false, true}) {
        for (const bool calls_first : {false, true}) {
            const Note permitted{"permitted", is_permitted}, first{"calls first", calls_first};
            const Owned<fid_av> av = domain->open_av();
            Side told{domain}, other{domain};
            for (const auto& [from, to] : {std::pair{&told, &other}, {&other, &told}}) {
                CHECK_EQ(fi_ep_bind(from->ep(), &av->fid, 0), 0);
                CHECK_EQ(fi_av_insert(av.get(), to->name().data(), 1, &from->peer, 0, nullptr), 1);
            }
            CHECK_EQ(set_option(told.id(), shared_memory_permitted, false), 0);
            CHECK_EQ(set_option(told.id(), shared_memory_permitted, is_permitted), 0);
            CHECK_EQ(fi_enable(told.ep()), 0);
            CHECK_EQ(fi_enable(other.ep()), 0);
            Side &caller = calls_first ? told : other, &called = calls_first ? other : told;
            check_delivered(caller.send(100), called.receive(100));
            exchange(told, other);
            check_carried_by(is_permitted ? LinkKind::shm : LinkKind::tcp, told.counters);
        }
    }
}

TEST(a_client_can_be_denied_shared_memory_but_not_the_endpoint_of_a_request)
{
    const Setting both{"FI_WEFT_LINKS", "shm,tcp"};
    const Listener listener;
    Side client{listener.domain};
    CHECK_EQ(set_option(client.id(), shared_memory_permitted, false), 0);
    client.connect(listener.name);
    const Event request = listener.next_request();
    Side server{listener.domain, {.info = request.info.get()}};
    CHECK_EQ(set_option(server.id(), shared_memory_permitted, false), -FI_EOPNOTSUPP);
    server.accept();
    server.expect(FI_CONNECTED);
    client.expect(FI_CONNECTED);
    exchange(client, server);
    check_carried_by(LinkKind::tcp, client.counters);
}

TEST(the_contexts_of_a_scalable_endpoint_have_its_options)
{
    const Setting both{"FI_WEFT_LINKS", "shm,tcp"};
    const auto domain = std::make_shared<const Domain>();
    const Owned<fid_av> av = domain->open_av();
    const Owned<fid_ep> scalable = domain->open_scalable(1);
    CHECK_EQ(fi_scalable_ep_bind(scalable.get(), &av->fid, 0), 0);
    CHECK_EQ(set_option(scalable->fid, shared_memory_permitted, false), 0);
    CHECK_EQ(set_option(scalable->fid, inject_rma_size, std::size_t{32}), 0);

    Endpoint context{domain, {.av = av.get(), .scalable = scalable.get()}}, other;
    CHECK_EQ(option_of(context.ep()->fid, inject_rma_size), 32);
    introduce({&context, &other});
    check_delivered(other.send(A, 100), context.receive(100));
    check_carried_by(LinkKind::tcp, other.counters());
}

TEST(shared_memory_cannot_be_denied_too_late_or_if_it_is_the_only_link)
{
    const Setting both{"FI_WEFT_LINKS", "shm,tcp"};
    const Endpoint enabled;
    CHECK_EQ(set_option(enabled.ep()->fid, shared_memory_permitted, false), -FI_EOPNOTSUPP);
    CHECK_EQ(set_option(enabled.ep()->fid, shared_memory_permitted, true), 0);

    const Setting shm{"FI_WEFT_LINKS", "shm"};
    const Owned<fid_ep> alone = enabled.domain().open_endpoint();
    CHECK_EQ(set_option(alone->fid, shared_memory_permitted, false), -FI_EOPNOTSUPP);
    const Side datagrams{domain_for(FI_EP_DGRAM)};
    CHECK_EQ(set_option(datagrams.id(), shared_memory_permitted, false), 0);
}

TEST(the_size_options_start_at_the_limits_and_can_only_be_lowered)
{
    for (const fi_ep_type type : {FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM}) {
        const Side side{domain_for(type), {.enabled = false}};
        const std::size_t longest = side.domain().info->ep_attr->max_msg_size;
        const std::size_t has_rma = type == FI_EP_DGRAM ? 0 : 1;
        for (const auto& [option, limit] : {std::pair{max_msg_size, longest},
                                            {max_tagged_size, longest},
                                            {max_rma_size, has_rma * longest},
                                            {max_atomic_size, has_rma * snapshot_max},
                                            {inject_msg_size, inject_size},
                                            {inject_tagged_size, inject_size},
                                            {inject_rma_size, has_rma * inject_size},
                                            {inject_atomic_size, has_rma * inject_size}}) {
            const Note which{"option", option}, of{"type", type};
            CHECK_EQ(option_of(side.id(), option), limit);
            CHECK_EQ(set_option(side.id(), option, limit + 1), -FI_EINVAL);
            CHECK_EQ(set_option(side.id(), option, limit / 2), 0);
            CHECK_EQ(option_of(side.id(), option), limit / 2);
        }
        CHECK_EQ(set_option(side.id(), first_unknown_option, longest), -FI_ENOPROTOOPT);
    }
}

TEST(the_options_for_device_memory_are_taken_unless_they_need_it)
{
    const Side side{domain_for(FI_EP_RDM)};
    CHECK_EQ(set_option(side.id(), cuda_api_permitted, false), 0);
    CHECK_EQ(option_of<int>(side.id(), FI_OPT_FI_HMEM_P2P), FI_HMEM_P2P_ENABLED);
    CHECK_EQ(set_option(side.id(), FI_OPT_FI_HMEM_P2P, int{FI_HMEM_P2P_DISABLED}), 0);
    CHECK_EQ(set_option(side.id(), FI_OPT_FI_HMEM_P2P, int{FI_HMEM_P2P_REQUIRED}), -FI_EOPNOTSUPP);
    CHECK_EQ(set_option(side.id(), FI_OPT_FI_HMEM_P2P, FI_HMEM_P2P_DISABLED + 1), -FI_EINVAL);
    CHECK_EQ(option_of<int>(side.id(), FI_OPT_FI_HMEM_P2P), FI_HMEM_P2P_DISABLED);
}

TEST(an_option_with_a_value_of_the_wrong_size_is_refused)
{
    const Side side{domain_for(FI_EP_RDM)};
    for (const int option : std::initializer_list<int>{cuda_api_permitted, shared_memory_permitted,
                                                       max_msg_size, FI_OPT_FI_HMEM_P2P}) {
        const Note note{"option", option};
        CHECK_EQ(set_option(side.id(), option, std::uint16_t{0}), -FI_EINVAL);
        CHECK_EQ(fi_setopt(&side.id(), FI_OPT_ENDPOINT, option, nullptr, 1), -FI_EINVAL);
    }
}

} // namespace weft::test
