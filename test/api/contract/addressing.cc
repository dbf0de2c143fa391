// Peers named by socket addresses, or by host and port alone.
#include "support/network.h"
#include "support/pair.h"

#include <netinet/in.h>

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

} // namespace weft::test
