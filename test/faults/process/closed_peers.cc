// Peers that have left: what an endpoint forgets of them, and what it must not.
#include "support/counting.h"
#include "support/usage.h"

#include <unistd.h>

namespace weft::test {

namespace {

constexpr std::size_t remembered = 256;

// How a client and its server deal with each other.
enum class Visit { closes, exits_without_closing, is_answered, count };

Visit visit_of(std::uint64_t client)
{
    return static_cast<Visit>(client % static_cast<std::uint64_t>(Visit::count));
}

std::size_t size_from(std::uint64_t client)
{
    return client % 10 == 0 ? eager_sized : inject_sized;
}

void visit(const Name& server, std::uint64_t client)
{
    Endpoint endpoint;
    const fi_addr_t peer = endpoint.insert(server);
    const Envelope envelope{.tag = client, .flags = FI_DELIVERY_COMPLETE, .seed = client};
    succeeds(endpoint.send(peer, size_from(client), envelope));
    if (visit_of(client) == Visit::exits_without_closing)
        _exit(EXIT_SUCCESS);
    if (visit_of(client) == Visit::is_answered) {
        Op& own_name = endpoint.outgoing(0);
        own_name.buffer = endpoint.name();
        endpoint.start_send(own_name, peer, untagged);
        check_received(endpoint.receive(inject_sized), inject_sized, client);
    }
}

// Sleeps, to leave the cores to the clients.
const Op& served(Endpoint& server, const Op& op)
{
    while (!op.done())
        CHECK(server.take_entries(server.send_cq(), patience_ms));
    return op;
}

void serve(Endpoint& server, std::uint64_t client)
{
    const Note note{"client", client};
    const Op& request = served(server, server.receive(eager_sized, {.tag = client}));
    check_received(request, size_from(client), client);
    if (visit_of(client) == Visit::is_answered) {
        fi_addr_t peer =
            server.insert(served(server, server.receive(FI_NAME_MAX, untagged)).buffer);
        succeeds(served(server, server.send(peer, inject_sized, {.seed = client})));
        CHECK_EQ(fi_av_remove(server.av(), &peer, 1, 0), 0);
    }
    server.forget_done();
}

struct Footprint {
    std::int64_t allocated;
    std::int64_t resident = resident_bytes();
    std::int64_t mappings = mapping_count();
};

// An endpoint that sends a message with this tag, and closes. Returns its name.
Name come_and_go(Endpoint& server, std::uint64_t tag)
{
    Endpoint client;
    send_ahead(client, server, client.insert(server.name()), inject_sized,
               {.tag = tag, .seed = tag});
    return client.name();
}

void come_and_leave_no_message(Endpoint& server, std::size_t clients)
{
    for (std::size_t i = 0; i < clients; ++i) {
        come_and_go(server, 0);
        check_received(server.receive(inject_sized), inject_sized, 0);
    }
    settle();
}

} // namespace

TEST_ON_EACH_LINK_WITHIN(a_servers_memory_descriptors_and_mappings_level_off_as_clients_come_and_go,
                         120)
{
    constexpr std::uint64_t batch = 150; // Peers are forgotten in batches, none larger than this.
    constexpr std::uint64_t warm_up = remembered + batch;
    const std::uint64_t clients = soaking()     ? 2000
                                  : sanitized() ? warm_up + 1
                                                : warm_up + 2 * batch;
    Process launcher{[&](const Channel& parent) {
        const Name server = parent.read();
        for (std::uint64_t client = 0; client < clients; ++client) {
            if (client == warm_up) {
                parent.sleep_until_readable();
                parent.await();
            }
            Process process{[&](const Channel&) { visit(server, client); },
                            Process::Ending::abrupt};
            process.sleep_until_readable(); // Its end of the channel closes.
            process.join();
            // A death takes 0.4 s to prove, and the load must not decide how many are under way.
            if (visit_of(client) == Visit::exits_without_closing && !sanitized() &&
                current_link().kind != LinkKind::shm)
                sleep_ms(50);
        }
    }};
    Endpoint server{{.wait_obj = FI_WAIT_UNSPEC}};
    open_devices_of(server);
    CHECK(!server.take_entries(server.send_cq(), 10)); // A first sleep opens what all need.
    // The first connection opens the wake socket.
    const bool has_connected = current_link().kind == LinkKind::verbs;
    const std::size_t descriptors = open_descriptors().size() + (has_connected ? 0 : 1);
    if (!sanitized())
        page_in_code();
    launcher.write(server.name());

    std::uint64_t next = 0;
    std::uint64_t vanished = 0;
    const auto footprint_after = [&](std::uint64_t count) {
        std::int64_t trough = INT64_MAX;
        for (; next < count; ++next) {
            serve(server, next);
            if (next + batch >= count)
                trough = std::min(trough, allocated_bytes());
            vanished += visit_of(next) == Visit::exits_without_closing ? 1 : 0;
        }
        wait_until([&] { return server.counters().total(Counter::failures) == vanished; });
        wait_until([&] { return open_descriptors().size() == descriptors; });
        settle();
        return Footprint{trough};
    };
    const Footprint before = footprint_after(warm_up);
    launcher.signal();
    const Footprint after = footprint_after(clients);
    launcher.join();

    if (!memory_is_measurable())
        return;
    report("further clients", static_cast<double>(clients - warm_up), "in turn");
    report("growth of the heap", static_cast<double>(after.allocated - before.allocated) / KiB,
           "KiB");
    report("growth of the resident set",
           static_cast<double>(after.resident - before.resident) / KiB, "KiB");
    CHECK_LE(after.allocated - before.allocated, 64 * KiB); // Some may still be dying.
    CHECK_LE(after.resident - before.resident, 512 * KiB);
    CHECK_LE(after.mappings, before.mappings + 2); // malloc may have begun an arena.
}

TEST_ON_EACH_LINK(a_peer_that_has_just_left_is_remembered)
{
    Endpoint server;
    const Name name = come_and_go(server, 1);
    check_received(server.receive(inject_sized, {.tag = 1}), inject_sized, 1);
    come_and_leave_no_message(server, 3);
    fails_with(FI_ESHUTDOWN, server.send(server.insert(name), 8));
}

TEST_ON_EACH_LINK(a_peer_that_left_long_ago_is_kept_while_anything_refers_to_it)
{
    enum Reference : std::uint64_t { message = 1, claim, vector, receive, trigger, end };
    Endpoint server{{.caps = one_sided_caps}};
    Triggering triggering{server};
    std::array<Name, end> names;
    for (std::uint64_t tag = message; tag < end; ++tag) {
        names[tag] = come_and_go(server, tag);
        if (tag > claim)
            check_received(server.receive(inject_sized, {.tag = tag}), inject_sized, tag);
    }

    Op& claimed = server.receive(0, {.tag = claim, .flags = FI_PEEK | FI_CLAIM});
    succeeds(claimed);
    const fi_addr_t listed = server.insert(names[vector]);
    std::array removed{server.insert(names[receive]), server.insert(names[trigger])};
    Op& directed = server.receive(inject_sized, {.source = removed[0]});
    fid_cntr* counter = triggering.open_counter();
    const Op& triggered = triggering.send({counter, 1}, removed[1], 8);
    CHECK_EQ(fi_av_remove(server.av(), removed.data(), removed.size(), 0), 0);

    // None of these may be taken for the sender that `directed` waits for.
    come_and_leave_no_message(server, remembered + 32);

    const fi_addr_t sender = server.insert(names[message]);
    check_received(server.receive(inject_sized, {.tag = message, .source = sender}), inject_sized,
                   message);
    claimed.reuse(inject_sized);
    server.start_receive(claimed, {.flags = FI_CLAIM});
    check_received(claimed, inject_sized, claim);
    fails_with(FI_ESHUTDOWN, server.send(listed, 8));
    CHECK_EQ(fi_cancel(&server.ep()->fid, &directed), 0);
    fails_with(FI_ECANCELED, directed);
    CHECK_EQ(fi_cntr_add(counter, 1), 0);
    fails_with(FI_ESHUTDOWN, triggered);
}

} // namespace weft::test
