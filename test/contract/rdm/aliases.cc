// Aliases: further handles of an endpoint, each with default flags of its own.
#include "support/window.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

namespace weft::test {

namespace {

Owned<fid_ep> open_alias(fid_ep* ep, std::uint64_t flags)
{
    fid_ep* alias = nullptr;
    CHECK_EQ(fi_ep_alias(ep, &alias, flags), 0);
    return Owned<fid_ep>{alias};
}

std::uint64_t default_flags(fid_ep* ep, std::uint64_t side)
{
    std::uint64_t flags = side;
    CHECK_EQ(fi_control(&ep->fid, FI_GETOPSFLAG, &flags), 0);
    return flags & ~side;
}

// These calls take no flags, so that the handle's own apply.
Op& send_by_default(fid_ep* ep, Op& op, fi_addr_t to)
{
    post([&] { return fi_tsend(ep, op.data(), op.size(), nullptr, to, 0, &op); });
    return op;
}

Op& receive_by_default(fid_ep* ep, Op& op)
{
    CHECK_EQ(fi_trecv(ep, op.data(), op.size(), nullptr, FI_ADDR_UNSPEC, 0, 0, &op), 0);
    return op;
}

} // namespace

TEST_PAIR(an_alias_has_its_own_flags_and_the_order_of_its_endpoint, .caps = one_sided_caps,
          .selective = true)
{
    const auto loud_sender = open_alias(a.ep(), FI_TRANSMIT | FI_COMPLETION);
    const auto loud_receiver = open_alias(b.rx(), FI_RECV | FI_COMPLETION);
    for_each_protocol([&](std::size_t size) {
        const Transfer quiet{send_by_default(a.ep(), a.outgoing(size), B),
                             receive_by_default(b.rx(), b.incoming(size))};
        const Transfer loud{send_by_default(loud_sender.get(), a.outgoing(size), B),
                            receive_by_default(loud_receiver.get(), b.incoming(size))};
        CHECK_EQ(check_delivered(loud.send, loud.receive).source, A);
        wait_until([&] { return quiet.receive.buffer == quiet.send.buffer; });
        check_pending(quiet.send);
        CHECK(!quiet.receive.done());
    });

    const Window window{b, B, eager_sized};
    Op& written = a.outgoing(eager_sized);
    const auto thorough = open_alias(a.ep(), FI_TRANSMIT | FI_COMPLETION | FI_DELIVERY_COMPLETE);
    post([&] {
        return fi_write(thorough.get(), written.data(), written.size(), nullptr, B, 0,
                        window.at().key, &written);
    });
    succeeds(written);
    check_same(window.bytes(), written.buffer);

    Op& cancelled = receive_by_default(loud_receiver.get(), b.incoming(8));
    CHECK_EQ(fi_cancel(&b.rx()->fid, &cancelled), 0);
    fails_with(FI_ECANCELED, cancelled);
}

TEST_PAIR(the_flags_of_an_alias_and_of_its_endpoint_change_apart)
{
    auto alias = open_alias(a.ep(), FI_TRANSMIT | FI_MATCH_COMPLETE);
    CHECK_EQ(default_flags(alias.get(), FI_TRANSMIT), FI_MATCH_COMPLETE);
    CHECK_EQ(default_flags(a.ep(), FI_TRANSMIT), 0);
    const auto check_only_one_waits = [&](fid_ep* waiting, fid_ep* hasty) {
        const Op& first = send_by_default(waiting, a.outgoing(8), B);
        const Op& second = send_by_default(hasty, a.outgoing(8), B);
        succeeds(second);
        check_pending(first);
        check_delivered(first, b.receive(8));
        check_delivered(second, b.receive(8));
    };
    check_only_one_waits(alias.get(), a.ep());

    std::uint64_t flags = FI_TRANSMIT | FI_MATCH_COMPLETE;
    CHECK_EQ(fi_control(&a.ep()->fid, FI_SETOPSFLAG, &flags), 0);
    flags = FI_TRANSMIT;
    CHECK_EQ(fi_control(&alias->fid, FI_SETOPSFLAG, &flags), 0);
    check_only_one_waits(a.ep(), alias.get());

    const Op& orphan = send_by_default(alias.get(), a.outgoing(rendezvous_sized()), B);
    alias.reset();
    check_delivered(orphan, b.receive(rendezvous_sized()));
}

TEST(an_alias_may_come_before_enable_and_keeps_its_endpoint_open)
{
    Endpoint peer;
    const Owned<fid_ep> ep = peer.domain().open_endpoint();
    fid_ep* refused = nullptr;
    for (const std::uint64_t sides : std::array<std::uint64_t, 2>{0, FI_TRANSMIT | FI_RECV})
        CHECK_EQ(fi_ep_alias(ep.get(), &refused, sides | FI_COMPLETION), -FI_EINVAL);
    const auto alias = open_alias(ep.get(), FI_TRANSMIT | FI_COMPLETION);
    CHECK_EQ(fi_close(&ep->fid), -FI_EBUSY);
    const fi_addr_t to_peer = peer.insert(peer.name());
    CHECK_EQ(fi_tinject(alias.get(), nullptr, 0, to_peer, 0), -FI_EOPBADSTATE);

    CHECK_EQ(fi_ep_bind(ep.get(), &peer.av()->fid, 0), 0);
    CHECK_EQ(fi_ep_bind(ep.get(), &peer.send_cq()->fid, FI_TRANSMIT | FI_SELECTIVE_COMPLETION), 0);
    CHECK_EQ(fi_ep_bind(ep.get(), &peer.send_cq()->fid, FI_RECV), 0);
    CHECK_EQ(fi_enable(ep.get()), 0);
    Name name(FI_NAME_MAX);
    std::size_t length = name.size();
    CHECK_EQ(fi_getname(&alias->fid, name.data(), &length), 0);
    const fi_addr_t to_alias = peer.insert(name);

    const Op& send = send_by_default(alias.get(), peer.outgoing(eager_sized), to_peer);
    CHECK_EQ(check_delivered(send, peer.receive(eager_sized)).source, to_alias);
    check_delivered(peer.send(to_alias, 8), receive_by_default(alias.get(), peer.incoming(8)));
}

} // namespace weft::test
