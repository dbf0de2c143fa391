// A peer that is killed and started again.
#include "support/network.h"

namespace weft::test {
namespace {

constexpr Envelope confirmed{.flags = FI_DELIVERY_COMPLETE, .seed = 1};

// When told to, opens an endpoint and echoes one message, the only one that it may ever get.
Process::Body server(const Options& options, std::uint64_t seed)
{
    return [=](const Channel& parent) {
        parent.await();
        Endpoint endpoint{options};
        const fi_addr_t client = meet(endpoint, parent);
        check_received(endpoint.receive(eager_sized, {.ignore = any_tag}), eager_sized, seed);
        succeeds(endpoint.send(client, eager_sized, {.seed = seed}));
        parent.await();
        CHECK_EQ(endpoint.counters().total(Counter::messages_received), 1);
    };
}

Name start(const Process& server, const Endpoint& client)
{
    server.signal();
    server.write(client.name());
    return server.read();
}

void check_echo(Endpoint& client, fi_addr_t server, std::uint64_t seed)
{
    const Op& echo = client.receive(eager_sized, {.source = server});
    CHECK_EQ(check_delivered(client.send(server, eager_sized, {.seed = seed}), echo).source,
             server);
}

// With a message for it that it never takes.
void kill(Process& server, Endpoint& client, fi_addr_t address)
{
    server.stop();
    const Op& lost = client.send(address, 8, confirmed);
    server.kill();
    fails_with(FI_ECONNRESET, lost);
}

void check_a_restart_by_host_and_port(bool removes)
{
    const std::string port = free_port();
    const Options options{.node = "127.0.0.1", .service = port.c_str()};
    Process first{server(options, 1)};
    Process second{server(options, 2)};
    Endpoint client;
    const auto insert = [&] {
        fi_addr_t address = FI_ADDR_NOTAVAIL;
        CHECK_EQ(fi_av_insertsvc(client.av(), "127.0.0.1", port.c_str(), &address, 0, nullptr), 1);
        return address;
    };

    start(first, client);
    fi_addr_t old_address = insert();
    check_echo(client, old_address, 1);
    kill(first, client, old_address);

    start(second, client);
    if (removes)
        CHECK_EQ(fi_av_remove(client.av(), &old_address, 1, 0), 0);
    check_echo(client, insert(), 2);
    second.signal();
    second.join();
}

} // namespace

TEST_ON_EACH_LINK(a_restarted_peer_is_reached_by_its_new_name_on_its_old_port)
{
    const Setting port{"FI_WEFT_PORTS", free_port().c_str()};
    Process first{server({}, 1)};
    Process second{server({}, 2)};
    const Setting any_port{"FI_WEFT_PORTS", nullptr};
    Endpoint client;
    const fi_addr_t old_address = client.insert(start(first, client));
    check_echo(client, old_address, 1);
    kill(first, client, old_address);

    const fi_addr_t new_address = client.insert(start(second, client));
    fails_with(FI_ECONNRESET, client.send(old_address, 8, confirmed));
    check_echo(client, new_address, 2);
    fails_with(FI_ECONNRESET, client.send(old_address, 8, confirmed));
    second.signal();
    second.join();
}

TEST_ON_EACH_LINK(a_restarted_peer_is_reached_by_inserting_its_host_and_port_again)
{
    check_a_restart_by_host_and_port(false);
}

TEST_ON_EACH_LINK(a_restarted_peer_is_reached_by_host_and_port_after_the_old_entry_is_removed)
{
    check_a_restart_by_host_and_port(true);
}

} // namespace weft::test
