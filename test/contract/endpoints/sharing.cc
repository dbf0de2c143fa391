// Shared receive and transmit contexts, under connected and datagram endpoints.
#include "fixture.h"

#include <rdma/fi_tagged.h>

namespace weft::test {
namespace {

constexpr Options counting{.counted = FI_RECV | FI_SEND};

class SharedReceives : public Poster {
public:
    explicit SharedReceives(const SharedDomain& domain) : Poster{domain}
    {
        ep_ = domain->open_srx();
    }
};

SharedDomain sharing_domain(fi_ep_type type, std::size_t fi_ep_attr::*contexts)
{
    SharedDomain domain = domain_for(
        type, counting, [&](fi_info& hints) { hints.ep_attr->*contexts = FI_SHARED_CONTEXT; });
    CHECK_EQ(domain->info->ep_attr->*contexts, FI_SHARED_CONTEXT);
    return domain;
}

// Endpoints that share a context, each with a client of its own.
class Hub {
public:
    Hub(SharedDomain domain, fid& context) : domain_{std::move(domain)}, context_{context} {}

    void grow_to(std::size_t count)
    {
        const fi_ep_type type = domain_->info->ep_attr->type;
        while (members.size() < count) {
            Side& client = clients.emplace_back(domain_for(type));
            const Setup setup{.shared = &context_, .av = av_.get()};
            if (type == FI_EP_MSG) {
                members.push_back(Listener{domain_}.admit(client, setup));
                continue;
            }
            members.push_back(std::make_unique<Side>(domain_, setup));
            client.aim_at(members.back()->name());
            members.back()->aim_at(client.name());
        }
    }

    void check_completed_at(std::size_t member, const Op& op) const
    {
        CHECK_EQ(finishes(op).queue, members[member]->cq());
    }

private:
    SharedDomain domain_;
    fid& context_;
    Owned<fid_av> av_ = domain_->open_av();

public:
    std::deque<Side> clients;
    std::vector<std::unique_ptr<Side>> members;
};

struct ReceivingHub {
    explicit ReceivingHub(fi_ep_type type) : domain{sharing_domain(type, &fi_ep_attr::rx_ctx_cnt)}
    {}

    Op& send_ahead(std::size_t member, std::size_t size, const Envelope& envelope = {})
    {
        return send_and_hold(hub.clients[member], *hub.members[member], size, envelope);
    }

    SharedDomain domain;
    SharedReceives srx{domain};
    Hub hub{domain, srx.id()};
};

void check_receives_are_shared(fi_ep_type type, std::size_t largest)
{
    ReceivingHub rig{type};
    auto& [domain, srx, hub] = rig;
    // On connections, a source means nothing.
    const Op& before_any_endpoint =
        srx.receive(8, {.source = type == FI_EP_MSG ? 0 : FI_ADDR_UNSPEC});
    hub.grow_to(3);
    check_delivered(hub.clients[2].send(8), before_any_endpoint);
    hub.check_completed_at(2, before_any_endpoint);

    for (const std::size_t size : {inject_sized, eager_sized, largest}) {
        const Note note{"size", size};
        for (std::size_t member = 0; member < 3; ++member) {
            const Envelope envelope{.tag = member, .tagged = member != 1};
            const Op& posted = srx.receive(size, envelope);
            check_delivered(hub.clients[member].send(size, envelope), posted);
            const Op& early = rig.send_ahead(member, size, envelope);
            const Op& late = srx.receive(size, envelope);
            check_delivered(early, late);
            hub.check_completed_at(member, posted);
            hub.check_completed_at(member, late);
        }
    }
    for (std::size_t member = 0; member < 3; ++member) {
        Side& side = *hub.members[member];
        CHECK_EQ(fi_cntr_read(side.counter()), member == 2 ? 7 : 6);
        CHECK_EQ(side.try_receive(side.incoming(8)), -FI_EOPNOTSUPP);
        check_delivered(side.send(eager_sized), hub.clients[member].receive(eager_sized));
    }
    CHECK_EQ(fi_close(&srx.id()), -FI_EBUSY);
}

void check_every_kind_of_shared_receive(fi_ep_type type)
{
    ReceivingHub rig{type};
    auto& [domain, srx, hub] = rig;
    hub.grow_to(2);

    const Op& multi = srx.receive(200, {.flags = FI_MULTI_RECV, .tagged = false});
    for (std::size_t member = 0; member < 2; ++member) {
        hub.clients[member].send(100, {.tagged = false, .seed = member});
        wait_until([&] { return multi.entries.size() > member; });
        CHECK_EQ(multi.entries[member].queue, hub.members[member]->cq());
        check_pattern(ByteView{multi.buffer}.subspan(100 * member, 100), member);
    }
    CHECK(multi.done());

    const Op& send = rig.send_ahead(1, eager_sized, {.tag = 3});
    Op& claim = srx.receive(0, {.tag = 3, .flags = FI_PEEK | FI_CLAIM});
    CHECK_EQ(succeeds(claim).len, eager_sized);
    const Op& missed = srx.receive(0, {.tag = 3, .flags = FI_PEEK});
    fails_with(FI_ENOMSG, missed);
    hub.check_completed_at(0, missed);
    claim.reuse(eager_sized);
    CHECK_EQ(srx.try_receive(claim, {.tag = 3, .flags = FI_CLAIM}), 0);
    check_delivered(send, claim);
    hub.check_completed_at(1, claim);

    Op& unwanted = srx.receive(8);
    CHECK_EQ(fi_cancel(&srx.id(), &unwanted), 0);
    fails_with(FI_ECANCELED, unwanted);
    hub.check_completed_at(0, unwanted);

    // The first endpoint goes, and with it the queue that took what belongs to none.
    const Op& survivor = srx.receive(eager_sized);
    hub.members[0]->close();
    check_pending(survivor);
    check_delivered(hub.clients[1].send(eager_sized), survivor);
    const Op& missed_again = srx.receive(0, {.flags = FI_PEEK});
    fails_with(FI_ENOMSG, missed_again);
    hub.check_completed_at(1, missed_again);
}

void check_transmits_are_shared(fi_ep_type type, std::size_t size)
{
    const SharedDomain domain = sharing_domain(type, &fi_ep_attr::tx_ctx_cnt);
    const Owned<fid_stx> stx = domain->open_stx();
    Hub hub{domain, stx->fid};
    hub.grow_to(3);
    CHECK_EQ(fi_close(&stx->fid), -FI_EBUSY);
    for (std::size_t member = 0; member < 3; ++member) {
        Side& side = *hub.members[member];
        const Op& receive = hub.clients[member].receive(size);
        const Op& send = side.send(size);
        check_delivered(send, receive);
        hub.check_completed_at(member, send);
        CHECK_EQ(fi_cntr_read(side.counter()), 1);
        exchange(side, hub.clients[member]);
        side.close(); // The others go on.
    }
}

} // namespace

TEST_ON_EACH_LINK(connections_share_receives)
{
    check_receives_are_shared(FI_EP_MSG, rendezvous_sized());
    check_every_kind_of_shared_receive(FI_EP_MSG);
}

TEST(datagram_endpoints_share_receives)
{
    check_receives_are_shared(FI_EP_DGRAM, datagram_max);
    check_every_kind_of_shared_receive(FI_EP_DGRAM);
}

TEST_ON_EACH_LINK(connections_share_a_transmit_context)
{
    check_transmits_are_shared(FI_EP_MSG, rendezvous_sized());
}

TEST(datagram_endpoints_share_a_transmit_context)
{
    check_transmits_are_shared(FI_EP_DGRAM, datagram_max);
}

TEST(datagram_endpoints_that_share_receives_need_one_vector_and_can_be_told_apart)
{
    ReceivingHub rig{FI_EP_DGRAM};
    auto& [domain, srx, hub] = rig;
    hub.grow_to(2);
    CHECK_EQ(fi_enable(Side{domain, {.shared = &srx.id(), .enabled = false}}.ep()), -FI_EINVAL);

    const fi_addr_t wanted = hub.members[1]->peer;
    const Op& directed = srx.receive(100, {.source = wanted});
    const Op& passed_over = rig.send_ahead(0, 100);
    CHECK_EQ(check_delivered(hub.clients[1].send(100), directed).source, wanted);
    CHECK_EQ(check_delivered(passed_over, srx.receive(100)).source, hub.members[0]->peer);
}

TEST_ON_EACH_LINK(the_end_of_a_connection_fails_only_the_shared_receive_that_it_was_filling)
{
    const Setting timeout{"FI_WEFT_TIMEOUT", "2s"};
    for (const bool is_killed : {true, false}) {
        const Note note{"is_killed", is_killed};
        Process child{[](const Channel& parent) {
            const auto side = reach(parent, Role::client, FI_EP_MSG);
            Bytes payload = blank(rendezvous_sized());
            // The receiver's adapter would fetch a single piece from a stopped sender.
            const std::array pieces{iovec{payload.data(), 1},
                                    iovec{&payload[1], payload.size() - 1}};
            if (current_link().kind == LinkKind::verbs)
                CHECK_EQ(fi_tsendv(side->ep(), pieces.data(), nullptr, 2, 0, 1, nullptr), 0);
            else
                side->send(rendezvous_sized(), {.tag = 1});
            poll_forever();
        }};
        ReceivingHub rig{FI_EP_MSG};
        auto& [domain, srx, hub] = rig;
        hub.grow_to(2);
        const Listener listener{domain};
        child.write(listener.name);
        const auto doomed = listener.admit_next({.shared = &srx.id()});
        const Op& survivor = srx.receive(eager_sized);
        doomed->await_count(Counter::unexpected, 1);

        child.stop();
        const Op& half_done = srx.receive(rendezvous_sized(), {.tag = 1});
        if (is_killed)
            CHECK(child.kill());
        else
            doomed->close();
        fails_with(is_killed ? FI_ECONNRESET : FI_ECANCELED, half_done);

        CHECK_EQ(fi_shutdown(hub.members[0]->ep(), 0), 0);
        hub.clients[0].expect(FI_SHUTDOWN);
        check_pending(survivor);
        check_delivered(hub.clients[1].send(eager_sized), survivor);
    }
}

} // namespace weft::test
