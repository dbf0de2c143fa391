// Peers named by socket addresses, or by host and port alone, and how a sender is reported.
#include "support/network.h"
#include "support/pair.h"

#include <netinet/in.h>
#include <rdma/fi_cm.h>

#include <cstring>

namespace weft::test {

namespace {

template <class Address>
Address as(const Name& name)
{
    Address address{};
    CHECK_EQ(name.size(), sizeof address);
    std::memcpy(&address, name.data(), sizeof address);
    return address;
}

void check_sources_are_known(Pair& pair)
{
    for_each_path([&](Arrival arrival, std::size_t size) {
        const Transfer transfer = pair.start(arrival, size, size, {}, {.source = A});
        CHECK_EQ(check_delivered(transfer.send, transfer.receive).source, A);
    });
    CHECK_EQ(check_delivered(pair.a.send(A, 8), pair.a.receive(8, {.source = A})).source, A);
}

// The exchange that libfabric's own tests begin with: the client sends its name, and the server
// inserts it and answers. The client knows the server only as it inserted it.
void check_client_reaches(Endpoint& server, Endpoint& client, fi_addr_t to_server)
{
    Op& hello = client.outgoing(0);
    hello.buffer = client.name();
    client.start_send(hello, to_server);
    const Op& heard = server.receive(hello.size());
    succeeds(heard);
    check_same(heard.buffer, hello.buffer);

    const Op& answer = client.receive(eager_sized, {.source = to_server});
    const Op& send = server.send(server.insert(heard.buffer), eager_sized);
    CHECK_EQ(check_delivered(send, answer).source, to_server);
}

fi_addr_t insert_service(const Endpoint& endpoint, const char* node, const std::string& service)
{
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    CHECK_EQ(fi_av_insertsvc(endpoint.av(), node, service.c_str(), &address, 0, nullptr), 1);
    return address;
}

// fi_av_set_user_id, which came with libfabric 2.
int set_user_id(fid_av* av, fi_addr_t address, fi_addr_t id)
{
    constexpr std::size_t slot = offsetof(fi_ops_av, av_set) + 3 * sizeof(void*);
    int (*call)(fid_av*, fi_addr_t, fi_addr_t, std::uint64_t) = nullptr;
    CHECK_GE(av->ops->size, slot + sizeof call);
    std::memcpy(&call, reinterpret_cast<const char*>(av->ops) + slot, sizeof call);
    return call(av, address, id, 0);
}

// Every path reports a's messages with this source, and a is still addressed as A.
void check_a_is_reported_as(fi_addr_t id, Pair& pair)
{
    for_each_path([&](Arrival arrival, std::size_t size) {
        const Transfer transfer = pair.start(arrival, size, size, {}, {.source = A});
        CHECK_EQ(check_delivered(transfer.send, transfer.receive).source, id);
    });
    pair.check_round_trip();
}

void remove_a(const Endpoint& endpoint)
{
    fi_addr_t address = A;
    CHECK_EQ(fi_av_remove(endpoint.av(), &address, 1, 0), 0);
}

} // namespace

TEST_PAIR(names_can_be_ipv4_socket_addresses, .addr_format = FI_SOCKADDR_IN)
{
    const auto address = as<sockaddr_in>(a.name());
    CHECK_EQ(address.sin_family, AF_INET);
    if (current_link().kind == LinkKind::verbs) // An adapter's address comes before loopback.
        CHECK_NE(ntohl(address.sin_addr.s_addr), INADDR_ANY);
    else
        CHECK_EQ(ntohl(address.sin_addr.s_addr), INADDR_LOOPBACK);
    CHECK_NE(address.sin_port, 0);
    check_sources_are_known(*this);
}

TEST_ON_EACH_LINK(names_can_be_ipv6_socket_addresses)
{
    if (!has_ipv6_loopback())
        skip("this host has no ::1");
    Pair pair{{.addr_format = FI_SOCKADDR_IN6}};
    const auto address = as<sockaddr_in6>(pair.a.name());
    CHECK_EQ(address.sin6_family, AF_INET6);
    CHECK(IN6_IS_ADDR_LOOPBACK(&address.sin6_addr));
    check_sources_are_known(pair);
}

TEST(a_name_in_a_longer_buffer_is_not_taken_for_a_socket_address)
{
    const Name name = Endpoint{}.name();
    const Info hints = weft_hints();
    hints->dest_addrlen = FI_NAME_MAX;
    hints->dest_addr = std::calloc(1, FI_NAME_MAX);
    std::ranges::copy(name, static_cast<std::uint8_t*>(hints->dest_addr));
    const Info info = find_info(hints.get());
    CHECK(info != nullptr);
    CHECK_EQ(info->dest_addrlen, name.size());
    CHECK_EQ(std::memcmp(info->dest_addr, name.data(), name.size()), 0);
}

TEST_ON_EACH_LINK(a_server_that_was_given_its_port_is_reached_through_getinfo)
{
    for (const std::uint32_t format : {FI_FORMAT_UNSPEC, FI_SOCKADDR_IN}) {
        const Note note{"format", format};
        const std::string port = free_port();
        Endpoint server{{.addr_format = format, .service = port.c_str()}};
        Endpoint client{{.addr_format = format}};
        const Info info =
            find_info(hints_for(client.domain().options).get(), "127.0.0.1", port.c_str());
        CHECK(info && info->dest_addr != nullptr);
        const auto* bytes = static_cast<const std::uint8_t*>(info->dest_addr);
        check_client_reaches(server, client, client.insert({bytes, bytes + info->dest_addrlen}));
    }
}

TEST_ON_EACH_LINK(a_server_that_was_given_its_port_is_reached_through_insertsvc)
{
    for (const char* node : {"127.0.0.1", "localhost"}) {
        const Note note{"node", node};
        const std::string port = free_port();
        Endpoint server{{.node = "127.0.0.1", .service = port.c_str()}};
        Endpoint client;
        check_client_reaches(server, client, insert_service(client, node, port));
    }
}

TEST_ON_EACH_LINK(a_server_with_a_socket_address_is_reached_on_the_port_that_it_chose)
{
    Endpoint server{{.addr_format = FI_SOCKADDR_IN}};
    Endpoint client{{.addr_format = FI_SOCKADDR_IN}};
    const std::string port = std::to_string(ntohs(as<sockaddr_in>(server.name()).sin_port));
    check_client_reaches(server, client, insert_service(client, "127.0.0.1", port));
}

TEST_ON_EACH_LINK(an_endpoint_can_be_given_its_address_until_it_is_enabled)
{
    Endpoint client{{.addr_format = FI_SOCKADDR_IN}};
    const Owned<fid_ep> server = client.domain().open_endpoint();
    const std::string port = free_port();
    auto address = as<sockaddr_in>(client.name());
    address.sin_port = htons(static_cast<std::uint16_t>(std::stoi(port)));
    CHECK_EQ(fi_setname(&server->fid, &address, sizeof address), 0);
    CHECK_EQ(fi_ep_bind(server.get(), &client.av()->fid, 0), 0);
    CHECK_EQ(fi_ep_bind(server.get(), &client.send_cq()->fid, FI_TRANSMIT | FI_RECV), 0);
    CHECK_EQ(fi_enable(server.get()), 0);
    CHECK_EQ(fi_setname(&server->fid, &address, sizeof address), -FI_EOPBADSTATE);

    fi_addr_t to_server = FI_ADDR_NOTAVAIL;
    CHECK_EQ(fi_av_insert(client.av(), &address, 1, &to_server, 0, nullptr), 1);
    Op& receive = client.incoming(8);
    start_receive_through(server.get(), receive);
    check_delivered(client.send(to_server, 8), receive);
}

TEST_ON_EACH_LINK(a_sender_is_recognised_by_host_and_port_inserted_after_its_message)
{
    const std::string port = free_port();
    Endpoint sender{{.service = port.c_str()}};
    Endpoint receiver;
    const Op& send = send_ahead(sender, receiver, sender.insert(receiver.name()), 8);
    const fi_addr_t source = insert_service(receiver, "127.0.0.1", port);
    CHECK_EQ(check_delivered(send, receiver.receive(8, {.source = source})).source, source);
}

TEST_ON_EACH_LINK(endpoints_on_one_port_of_two_addresses_are_told_apart)
{
    const std::string port = free_port();
    Endpoint first{{.node = "127.0.0.1", .service = port.c_str()}};
    Endpoint second{{.node = "127.0.0.2", .service = port.c_str()}};
    Endpoint client;
    const fi_addr_t to_first = insert_service(client, "127.0.0.1", port);
    const fi_addr_t to_second = insert_service(client, "127.0.0.2", port);

    const Op& call = second.send(second.insert(client.name()), 8);
    CHECK_EQ(check_delivered(call, client.receive(8)).source, to_second);
    check_delivered(client.send(to_first, 8), first.receive(8));
    check_delivered(client.send(to_second, 8), second.receive(8));
}

TEST_ON_EACH_LINK(a_server_on_every_address_is_one_peer_under_each)
{
    enter_private_host_with_link();
    unsetenv("FI_WEFT_IFACE");
    Endpoint server{{.service = "4000"}};
    Endpoint client;
    const Op& call = server.send(server.insert(client.name()), 8);
    check_delivered(call, client.receive(8));
    for (const char* node : {"127.0.0.1", "127.0.1.1", "::1"})
        check_delivered(client.send(insert_service(client, node, "4000"), 8), server.receive(8));
}

TEST_ON_EACH_LINK(a_port_that_is_inserted_again_means_its_new_owner)
{
    const std::string port = free_port();
    Endpoint client;
    for (int life = 0; life < 3; ++life) {
        Endpoint server{{.node = "127.0.0.1", .service = port.c_str()}};
        fi_addr_t address = insert_service(client, "127.0.0.1", port);
        check_delivered(client.send(address, 8), server.receive(8));
        CHECK_EQ(fi_av_remove(client.av(), &address, 1, 0), 0);
        server.close();
        settle();
    }
}

TEST_ON_EACH_LINK(a_reply_reaches_a_client_that_has_restarted_on_its_port)
{
    const std::string port = free_port();
    Endpoint server;
    const fi_addr_t address = insert_service(server, "127.0.0.1", port);
    for (int life = 0; life < 3; ++life) {
        Endpoint client{{.node = "127.0.0.1", .service = port.c_str()}};
        const Op& request = client.send(client.insert(server.name()), 8);
        CHECK_EQ(check_delivered(request, server.receive(8)).source, address);
        check_delivered(server.send(address, 8), client.receive(8));
        client.close();
        settle();
    }
}

TEST_PAIR(a_user_id_that_is_given_at_insertion_is_the_source_until_removal,
          .caps = Options{}.caps | FI_AV_USER_ID)
{
    constexpr fi_addr_t id = 0xfedc'ba98'7654'3210;
    remove_a(b);
    fi_addr_t id_then_address = id;
    CHECK_EQ(fi_av_insert(b.av(), a.name().data(), 1, &id_then_address, FI_AV_USER_ID, nullptr), 1);
    CHECK_EQ(id_then_address, A);
    check_a_is_reported_as(id, *this);
    CHECK_EQ(check_delivered(b.send(B, 8), b.receive(8)).source, B);

    remove_a(b);
    CHECK_EQ(b.insert(a.name()), A);
    check_a_is_reported_as(A, *this);
}

TEST_PAIR(in_a_vector_opened_for_user_ids_a_source_has_none_until_it_is_set,
          .caps = Options{}.caps | FI_AV_USER_ID, .av_flags = FI_AV_USER_ID)
{
    check_a_is_reported_as(FI_ADDR_NOTAVAIL, *this);
    for (const fi_addr_t id : {fi_addr_t{1} << 63, B}) {
        CHECK_EQ(set_user_id(b.av(), A, id), 0);
        check_a_is_reported_as(id, *this);
    }
    remove_a(b);
    CHECK_EQ(set_user_id(b.av(), A, 7), -FI_EINVAL);
    CHECK_EQ(b.insert(a.name()), A);
    check_a_is_reported_as(FI_ADDR_NOTAVAIL, *this);
}

TEST_ON_EACH_LINK(a_strangers_message_is_delivered_as_an_error_that_says_where_to_reply)
{
    for (const std::uint32_t format : {FI_FORMAT_UNSPEC, FI_SOCKADDR_IN, FI_SOCKADDR_IN6}) {
        const Note note{"format", format};
        if (format == FI_SOCKADDR_IN6 && !has_ipv6_loopback())
            continue;
        Endpoint server{{.caps = Options{}.caps | FI_SOURCE_ERR, .addr_format = format}};
        // They stay open, since one that was given another's port would be no stranger.
        std::deque<Endpoint> clients;
        for_each_path([&](Arrival arrival, std::size_t size) {
            Endpoint& client = clients.emplace_back(Options{.addr_format = format});
            const fi_addr_t to_server = client.insert(server.name());
            Op& request = client.outgoing(size);
            Op& heard = server.incoming(size);
            arrange(
                arrival, server,
                [&] { client.start_send(request, to_server, {.tag = 5, .data = 6}); },
                [&] { server.start_receive(heard, {.ignore = any_tag}); });
            const Completion& entry = fails_with(FI_EADDRNOTAVAIL, heard);
            CHECK_EQ(entry.len, size);
            CHECK_EQ(entry.tag, 5);
            CHECK_EQ(entry.data, 6);
            CHECK_EQ(entry.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
            check_pattern(heard.buffer, request.seed);
            succeeds(request);

            CHECK_EQ(entry.error_data.size(), client.name().size());
            const fi_addr_t to_client = server.insert(entry.error_data);
            CHECK_EQ(check_delivered(server.send(to_client, size), client.receive(size)).source,
                     to_server);
            CHECK_EQ(check_delivered(client.send(to_server, 8), server.receive(8)).source,
                     to_client);
        });
    }
}

} // namespace weft::test
