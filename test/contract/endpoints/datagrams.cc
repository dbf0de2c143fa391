// FI_EP_DGRAM: what it carries, its limits, and what it drops.
#include "fixture.h"

#include "support/usage.h"
#include "wire/datagram.h"

#include <netinet/in.h>
#include <rdma/fi_tagged.h>
#include <sys/socket.h>

#include <rdma/fi_ext_weft.h>
#include <set>

namespace weft::test {
namespace {

// A UDP socket on loopback, for playing what is not weft.
class BareUdp {
public:
    BareUdp()
    {
        socklen_t length = sizeof address_;
        CHECK_EQ(bind(socket_.get(), reinterpret_cast<sockaddr*>(&address_), length), 0);
        CHECK_EQ(getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&address_), &length), 0);
    }

    void send(const Name& to, ByteView bytes) const
    {
        sockaddr_in target = address_;
        target.sin_port = htons(port_of(to));
        CHECK_EQ(sendto(socket_.get(), bytes.data(), bytes.size(), 0,
                        reinterpret_cast<sockaddr*>(&target), sizeof target),
                 bytes.size());
    }

    // The datagram in which this message would have gone to the target.
    Bytes record(const Name& target, std::size_t size, const Envelope& envelope) const
    {
        Side sender{domain_for(FI_EP_DGRAM)};
        sender.aim_at(with_port(target, ntohs(address_.sin_port)));
        succeeds(sender.send(size, envelope));
        CHECK(is_readable(socket_.get(), patience_ms));
        Bytes bytes(64 * KiB);
        const ssize_t length = recv(socket_.get(), bytes.data(), bytes.size(), 0);
        CHECK_GT(length, size);
        bytes.resize(length);
        return bytes;
    }

private:
    Descriptor socket_{socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
    sockaddr_in address_{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
};

void check_dropped_as_strange(Side& from, Side& to, const Name& address, Where where = {})
{
    const std::uint64_t strangers = to.count(Counter::strangers);
    from.aim_at(address);
    succeeds(from.send(8), where);
    to.await_count(Counter::strangers, strangers + 1, where);
    fails_with(FI_ENOMSG, to.receive(0, {.flags = FI_PEEK}), where);
}

} // namespace

TEST(datagram_endpoints_state_their_limits_and_keep_to_them)
{
    Duo duo{FI_EP_DGRAM};
    const fi_info& info = *duo.a.domain().info;
    CHECK_EQ(info.ep_attr->max_msg_size, datagram_max);
    CHECK_EQ(info.ep_attr->msg_prefix_size, 0);
    CHECK_EQ(info.mode, 0);
    CHECK_EQ(info.tx_attr->msg_order, 0);
    for (const std::uint64_t lacking : {FI_RMA, FI_ATOMIC, FI_TRIGGER, FI_FENCE}) {
        const Note note{"capability", lacking};
        const Info hints = hints_for({.caps = FI_MSG | lacking});
        hints->ep_attr->type = FI_EP_DGRAM;
        CHECK(find_info(hints.get()) == nullptr);
    }

    fid_ep* ep = duo.a.ep();
    Op& op = duo.a.outgoing(datagram_max + 1);
    const std::array<iovec, 2> halves{{{op.data(), datagram_max}, {op.data(), 1}}};
    CHECK_EQ(duo.a.try_send(op), -FI_EMSGSIZE);
    CHECK_EQ(duo.a.try_send(op, untagged), -FI_EMSGSIZE);
    CHECK_EQ(fi_sendv(ep, halves.data(), nullptr, 2, duo.a.peer, &op), -FI_EMSGSIZE);
    CHECK_EQ(fi_inject(ep, op.data(), info.tx_attr->inject_size + 1, duo.a.peer), -FI_EMSGSIZE);
    CHECK_EQ(fi_send(ep, op.data(), 8, nullptr, duo.a.peer + 1, &op), -FI_EINVAL);
    CHECK_EQ(fi_write(ep, op.data(), 8, nullptr, duo.a.peer, 0, 1, &op), -FI_EOPNOTSUPP);
    exchange(duo.a, duo.b, datagram_max);
    CHECK_EQ(duo.b.count(Counter::messages_received), 1);
}

TEST(a_datagram_goes_from_one_layout_to_another)
{
    Duo duo{FI_EP_DGRAM};
    void* ops = nullptr;
    CHECK_EQ(fi_open_ops(&duo.a.ep()->fid, FI_WEFT_OPS_1, 0, &ops, nullptr), 0);
    const auto& extension = *static_cast<fi_weft_ops*>(ops);
    const fi_weft_dim every_other{500, 2};
    fid_weft_layout* opened = nullptr;
    CHECK_EQ(extension.layout_open(1, &every_other, 1, &opened), 0);
    const Owned<fid_weft_layout> layout{opened};

    Op& send = duo.a.outgoing(1000);
    Op& receive = duo.b.incoming(1001);
    Bytes expected = receive.buffer;
    for (std::size_t at = 0; at < 1000; at += 2)
        expected[at + 1] = send.buffer[at];
    const fi_weft_msg into{&receive.buffer[1], opened, FI_ADDR_UNSPEC, 0, 0, 0, &receive};
    const fi_weft_msg from{send.data(), opened, duo.a.peer, 0, 0, 0, &send};
    CHECK_EQ(extension.recv(duo.b.ep(), &into, FI_MSG), 0);
    CHECK_EQ(extension.send(duo.a.ep(), &from, FI_MSG), 0);
    succeeds(send);
    CHECK_EQ(succeeds(receive).len, 500);
    check_same(receive.buffer, expected);
}

TEST(datagrams_of_every_size_go_by_udp_in_every_format)
{
    const Setting no_network{"FI_WEFT_LINKS", "shm"};
    for_each_format([](const Options& options) {
        Duo duo{FI_EP_DGRAM, options};
        std::uint64_t messages = 0;
        std::uint64_t bytes = 0;
        for (const std::size_t size : {0, 1, 256, 257, 1472, 9001, int{datagram_max}}) {
            for (const bool tagged : {false, true}) {
                const Note note{"size", size};
                const Envelope sent{.tag = ~size, .data = size + 7, .tagged = tagged};
                const Envelope wanted{.tag = ~size, .tagged = tagged};
                const Op& posted = duo.b.receive(size + 1, wanted);
                check_delivered(duo.a.send(size, sent), posted);
                const Op& early = send_and_hold(duo.a, duo.b, size, sent);
                const Op& late = duo.b.receive(size + 1, wanted);
                check_delivered(early, late);
                for (const Completion& entry : {posted.entries[0], late.entries[0]}) {
                    CHECK_EQ(entry.flags,
                             FI_RECV | FI_REMOTE_CQ_DATA | (tagged ? FI_TAGGED : FI_MSG));
                    CHECK_EQ(entry.data, size + 7);
                    CHECK_EQ(entry.tag, tagged ? ~size : 0);
                    CHECK_EQ(entry.source, duo.b.peer);
                }
                messages += 2;
                bytes += 2 * size;
            }
        }
        CHECK_EQ(duo.a.counters.on(LinkKind::udp, Counter::messages_sent), messages);
        CHECK_EQ(duo.b.counters.on(LinkKind::udp, Counter::bytes_received), bytes);
        duo.a.aim_at(duo.a.name());
        exchange(duo.a, duo.a);
    });
}

TEST(a_datagram_may_be_injected_gathered_scattered_or_cut)
{
    Duo duo{FI_EP_DGRAM, {.counted = FI_SEND | FI_RECV}};
    Op& injected = duo.a.outgoing(inject_size);
    CHECK_EQ(fi_tinjectdata(duo.a.ep(), injected.data(), inject_size, 9, duo.a.peer, 0), 0);
    injected.scribble();
    CHECK_EQ(check_received(duo.b.receive(inject_size), injected).data, 9);

    const auto pieces_of = [](Op& op, std::size_t count) {
        std::vector<iovec> pieces;
        pieces.reserve(count);
        for (std::size_t i = 0; i < count; ++i)
            pieces.push_back({op.data() + i * op.size() / count, op.size() / count});
        return pieces;
    };
    Op& gathered = duo.a.outgoing(iov_limit * 3000);
    Op& scattered = duo.b.incoming(gathered.size());
    CHECK_EQ(fi_recvv(duo.b.ep(), pieces_of(scattered, 3).data(), nullptr, 3, FI_ADDR_UNSPEC,
                      &scattered),
             0);
    CHECK_EQ(fi_sendv(duo.a.ep(), pieces_of(gathered, iov_limit).data(), nullptr, iov_limit,
                      duo.a.peer, &gathered),
             0);
    check_delivered(gathered, scattered);

    const Op& posted = duo.b.receive(10);
    duo.a.send(1000, {.seed = 1});
    send_and_hold(duo.a, duo.b, 1000, {.seed = 1});
    for (const Op* cut : {&posted, &std::as_const(duo.b.receive(10))}) {
        CHECK_EQ(fails_with(FI_ETRUNC, *cut).len, 10);
        CHECK_EQ(cut->entries[0].olen, 990);
        check_pattern(cut->buffer, 1);
    }
    CHECK_EQ(fi_cntr_read(duo.a.counter()), 4);
    CHECK_EQ(fi_cntr_read(duo.b.counter()), 2);
    CHECK_EQ(fi_cntr_readerr(duo.b.counter()), 2);
}

TEST(datagrams_meet_directed_and_multi_receives_peeks_and_claims)
{
    for_each_format([](const Options& options) {
        Duo duo{FI_EP_DGRAM, options};
        Side& to = duo.b;
        const fi_addr_t first = to.peer;
        Side other{domain_for(FI_EP_DGRAM, options)};
        other.aim_at(to.name());

        const Op& directed = to.receive(100, {.source = first});
        const Op& before_insertion = send_and_hold(other, to, 100);
        CHECK_EQ(check_delivered(duo.a.send(100), directed).source, first);
        const fi_addr_t second = to.aim_at(other.name());
        CHECK_EQ(check_received(to.receive(100, {.source = second}), before_insertion).source,
                 second);

        const Op& claimed = send_and_hold(duo.a, to, 500, {.tag = 3});
        Op& claim = to.receive(0, {.tag = 3, .flags = FI_PEEK | FI_CLAIM});
        CHECK_EQ(succeeds(claim).len, 500);
        fails_with(FI_ENOMSG, to.receive(0, {.tag = 3, .flags = FI_PEEK}));
        claim.reuse(500);
        CHECK_EQ(to.try_receive(claim, {.tag = 3, .flags = FI_CLAIM}), 0);
        check_received(claim, claimed);

        const Op& multi = to.receive(200, {.flags = FI_MULTI_RECV, .tagged = false});
        duo.a.send(100, {.tagged = false, .seed = 1});
        wait_until([&] { return !multi.entries.empty(); });
        other.send(100, {.tagged = false, .seed = 2});
        CHECK_EQ(succeeds(multi).source, second);
        check_pattern(ByteView{multi.buffer}.first(100), 1);
        check_pattern(ByteView{multi.buffer}.last(100), 2);
    });
}

TEST(an_unknown_sender_of_a_datagram_can_be_answered)
{
    for_each_format([](Options options) {
        Side client{domain_for(FI_EP_DGRAM, options)};
        options.caps |= FI_SOURCE_ERR;
        Side server{domain_for(FI_EP_DGRAM, options)};
        client.aim_at(server.name());
        const Op& receive = server.receive(200, {.tag = 4});
        client.send(100, {.tag = 4, .data = 5, .seed = 1});
        const Completion& entry = fails_with(FI_EADDRNOTAVAIL, receive);
        CHECK_EQ(entry.len, 100);
        CHECK_EQ(entry.tag, 4);
        CHECK_EQ(entry.data, 5);
        check_pattern(ByteView{receive.buffer}.first(100), 1);
        CHECK_EQ(entry.error_data.size(), client.name().size());
        server.aim_at(entry.error_data);
        exchange(server, client);
    });
}

TEST(a_dead_port_gives_no_error_and_its_next_owner_is_reached)
{
    enter_private_host();
    for_each_format([](Options options) {
        Side client{domain_for(FI_EP_DGRAM, options)};
        const Op& posted = client.receive(8);
        client.aim_at(address_at(client.domain(), 7000));
        for (int i = 0; i < 5; ++i)
            succeeds(client.send(100));
        check_pending(posted);

        options.service = "7000";
        Side server{domain_for(FI_EP_DGRAM, options)};
        server.aim_at(client.name());
        exchange(client, server);
        CHECK_EQ(check_delivered(server.send(8), posted).source, client.peer);
        CHECK_EQ(server.count(Counter::messages_received), 1);
    });
}

TEST(a_full_socket_refuses_datagrams_until_it_has_room)
{
    enter_private_host();
    Duo duo{FI_EP_DGRAM};
    configure("tc qdisc add dev lo root tbf rate 8bit burst 100k limit 1g");
    Op* refused = nullptr;
    for (int accepted = 0; refused == nullptr; ++accepted) {
        CHECK_LT(accepted, 2000);
        Op& op = duo.a.outgoing(datagram_max);
        const ssize_t result = duo.a.try_send(op, {.tag = 1});
        if (result == -FI_EAGAIN)
            refused = &op;
        else
            CHECK_EQ(result, 0);
    }
    CHECK_EQ(duo.a.count(Counter::stalls), 1);
    check_pending(*refused);

    configure("tc qdisc delete dev lo root");
    const Op& receive = duo.b.receive(datagram_max, {.tag = 2});
    post([&] { return duo.a.try_send(*refused, {.tag = 2}); });
    check_delivered(*refused, receive);
}

TEST(unexpected_datagrams_are_held_up_to_the_limit_and_then_dropped)
{
    constexpr std::size_t size = 1000;
    constexpr std::size_t room = 10;
    const Setting limit{"FI_WEFT_UNEXPECTED_MAX", std::to_string(room * (size + 256)).c_str()};
    Duo duo{FI_EP_DGRAM};
    for (std::uint64_t round = 1; round <= 2; ++round) {
        for (std::uint64_t seed = 0; seed < room; ++seed)
            send_and_hold(duo.a, duo.b, size, {.seed = seed});
        succeeds(duo.a.send(size));
        succeeds(duo.a.send(0));
        duo.b.await_count(Counter::undelivered, 2 * round);
        exchange(duo.a, duo.b, datagram_max); // A posted receive needs no room.

        for (std::uint64_t seed = 0; seed < room; ++seed)
            check_received(duo.b.receive(size), size, seed);
        fails_with(FI_ENOMSG, duo.b.receive(0, {.flags = FI_PEEK}));
    }
}

TEST(datagrams_without_the_key_or_the_name_are_dropped)
{
    Side by_name{domain_for(FI_EP_DGRAM)};
    Side plain{domain_for(FI_EP_DGRAM)};
    check_dropped_as_strange(plain, by_name, address_at(plain.domain(), port_of(by_name.name())));

    for_each_format([](const Options& options) {
        Side keyless{domain_for(FI_EP_DGRAM, options)};
        Side by_attribute{domain_for(FI_EP_DGRAM, options, with_auth_key("sesame"))};
        const Setting key{"FI_WEFT_KEY", "sesame"};
        Side by_setting{domain_for(FI_EP_DGRAM, options)};
        Side other{domain_for(FI_EP_DGRAM, options, with_auth_key("sesame seed"))};
        check_dropped_as_strange(keyless, by_setting, by_setting.name());
        check_dropped_as_strange(other, by_attribute, by_attribute.name());
        check_dropped_as_strange(by_setting, keyless, keyless.name());
        by_attribute.aim_at(by_setting.name());
        by_setting.aim_at(by_attribute.name());
        exchange(by_attribute, by_setting);
    });
}

TEST(junk_datagrams_are_counted_and_meet_no_receive)
{
    Side side{domain_for(FI_EP_DGRAM)};
    const Name name = side.name();
    const BareUdp socket;
    const Bytes genuine = socket.record(name, 100, {.seed = 1});
    const Op& posted = side.receive(100, {.ignore = any_tag});
    const Op& posted_untagged = side.receive(100, untagged);

    std::uint64_t strangers = 0;
    const auto check_dropped = [&](ByteView junk) {
        const Note note{"size", junk.size()};
        socket.send(name, junk);
        side.await_count(Counter::strangers, ++strangers);
    };
    for (std::size_t size = 0; size < sizeof(DatagramHeader); ++size)
        check_dropped(ByteView{genuine}.first(size));
    for (std::size_t at = 0; at < offsetof(DatagramHeader, reply_token); ++at) {
        if (at >= offsetof(Preamble, code) && at < sizeof(Preamble))
            continue; // Only a handshake uses these.
        const Note note{"changed byte of the magic, the version or the token", at};
        Bytes changed = genuine;
        changed[at] ^= 1;
        check_dropped(changed);
    }
    Random random{soak_seed() + 1};
    for (int round = 0; round < (soaking() ? 100'000 : 300); ++round)
        check_dropped(pattern(random.below(round % 50 == 0 ? 65508 : 200), round));

    check_pending(posted_untagged);
    socket.send(name, genuine);
    check_received(posted, 100, 1);
}

TEST(datagrams_find_the_interface_of_a_link_local_address)
{
    enter_private_host();
    const OtherHost other;
    lay_link_local_wire(other);
    for (const char* interfaces : {"", "nowhere,wire"}) {
        const Note note{"FI_WEFT_IFACE", interfaces};
        const Setting chosen{"FI_WEFT_IFACE", interfaces};
        configure("ip neighbour flush dev wire");
        Process child{[&](const Channel& parent) {
            other.enter();
            const std::unique_ptr<Side> side = reach(parent, Role::server, FI_EP_DGRAM);
            check_received(side->receive(8), 8, 1);
            succeeds(side->send(8, {.seed = 2}));
            CHECK_EQ(side->count(Counter::strangers), 0);
        }};
        const std::unique_ptr<Side> side = reach(child, Role::client, FI_EP_DGRAM);
        succeeds(side->send(8, {.seed = 1}));
        check_received(side->receive(8), 8, 2);
        child.join();
    }
}

TEST(a_flood_of_datagrams_takes_bounded_memory_and_spoils_none_that_is_kept)
{
    const auto size_of = [](std::uint64_t tag) { return Random{tag}.below(8 * KiB); };
    const std::uint64_t drops = soaking() ? 1'000'000 : 2000;
    const Setting limit{"FI_WEFT_UNEXPECTED_MAX", "1M"};
    Process flooder{[&](const Channel& parent) {
        const Name target = parent.read();
        Side side{domain_for(FI_EP_DGRAM)};
        side.aim_at(target);
        const BareUdp socket;
        for (std::uint64_t tag = 1;; ++tag) {
            Op op{pattern(size_of(tag), tag), tag};
            post([&] { return side.try_send(op, {.tag = tag}); });
            succeeds(op);
            socket.send(target, op.buffer);
        }
    }};
    Duo duo{FI_EP_DGRAM};
    Side& side = duo.b;
    const std::int64_t before = allocated_bytes();
    flooder.write(side.name());
    wait_until([&] { return side.count(Counter::undelivered) > drops; }, {}, 200);
    CHECK(flooder.kill());
    settle();
    CHECK_GT(side.count(Counter::strangers), 0);
    if (memory_is_measurable()) {
        report("memory held after a flood", double(allocated_bytes() - before) / MiB, "MiB");
        CHECK_LT(allocated_bytes() - before, 3 * MiB);
    }

    std::set<std::uint64_t> seen;
    while (finishes(side.receive(0, {.ignore = any_tag, .flags = FI_PEEK})).err == 0) {
        const Op& receive = side.receive(8 * KiB, {.ignore = any_tag});
        const std::uint64_t tag = succeeds(receive).tag;
        check_received(receive, size_of(tag), tag);
        CHECK(seen.insert(tag).second);
    }
    CHECK_GE(seen.size(), MiB / (8 * KiB + 256));
    exchange(duo.a, duo.b);
}

} // namespace weft::test
