// Endpoints that receive into one completion queue, and so share one link.
#include "fixture.h"

#include <rdma/fi_tagged.h>

namespace weft::test {
namespace {

constexpr std::size_t siblings = 3;
constexpr std::int64_t fewest_receive_bytes = 256 * KiB;
constexpr std::size_t message_size = 128 * KiB; // Eager, and too long to be copied.

struct OneQueue {
    std::shared_ptr<const Domain> domain = std::make_shared<const Domain>(with_rma);
    Owned<fid_cq> cq = domain->open_cq();
    Bytes message = pattern(message_size, 1);
    std::deque<Endpoint> endpoints;

    Endpoint& add() { return endpoints.emplace_back(domain, Sharing{.cq = cq.get()}); }

    // From the same buffer, whichever endpoint sends it.
    const Op& send_message(Endpoint& sender)
    {
        Op& op = sender.outgoing(0);
        post([&] {
            return fi_tsend(sender.ep(), message.data(), message_size, nullptr, 0, 0, &op);
        });
        return op;
    }
};

void receive_message(Endpoint& endpoint, fi_addr_t source)
{
    check_received(endpoint.receive(message_size, {.source = source}), message_size, 1);
}

} // namespace

TEST(endpoints_on_one_queue_share_receive_buffers_and_cached_registrations)
{
    use_verbs();
    Process peer{[](const Channel& parent) {
        Endpoint endpoint;
        for (std::size_t i = 0; i < siblings; ++i)
            connect(endpoint, parent);
        for (fi_addr_t source = 0; source < siblings; ++source)
            receive_message(endpoint, source);
        parent.await();
    }};
    OneQueue queue;
    const std::int64_t at_first = pinned_bytes();
    connect(queue.add(), peer);
    const std::int64_t with_one = pinned_bytes();
    CHECK_GE(with_one - at_first, fewest_receive_bytes);
    while (queue.endpoints.size() < siblings)
        connect(queue.add(), peer);
    CHECK_LT(pinned_bytes() - with_one, fewest_receive_bytes); // Hardware pins queue pairs too.

    for (Endpoint& endpoint : queue.endpoints) {
        succeeds(queue.send_message(endpoint));
        CHECK_EQ(on_verbs(endpoint, Counter::registrations),
                 &endpoint == &queue.endpoints.front() ? 1 : 0);
        CHECK_LT(on_verbs(endpoint, Counter::copied_bytes), message_size);
        check_stayed_on_verbs(endpoint);
    }
    peer.signal();
    peer.join();
}

TEST(endpoints_on_one_queue_share_nothing_if_their_keys_differ)
{
    use_verbs();
    OneQueue queue;
    for (const char* key : {"one", "another"}) {
        const Setting job_key{"FI_WEFT_KEY", key};
        const std::int64_t before = pinned_bytes();
        Endpoint& a = queue.add();
        Endpoint& b = queue.add();
        introduce({&b, &a});
        check_delivered(a.send(0, 8), b.receive(8));
        const Op& send = queue.send_message(a);
        receive_message(b, 1);
        succeeds(send);
        CHECK_GE(pinned_bytes() - before, 2 * fewest_receive_bytes); // with the send buffers
        CHECK_EQ(on_verbs(a, Counter::registrations), 1);
    }
}

TEST(closing_an_endpoint_leaves_what_it_has_cached_to_its_sibling)
{
    use_verbs();
    OneQueue queue;
    Endpoint peer;
    Endpoint& closer = queue.add();
    Endpoint& sibling = queue.add();
    introduce({&peer, &closer, &sibling});
    const auto registrations_to_send = [&](Endpoint& sender, fi_addr_t source) {
        check_delivered(sender.send(0, 8), peer.receive(8, {.source = source}));
        return growth_of(sender, Counter::registrations, [&] {
            const Op& send = queue.send_message(sender);
            receive_message(peer, source);
            succeeds(send);
        });
    };
    CHECK_EQ(registrations_to_send(closer, 1), 1);
    CHECK_EQ(registrations_to_send(sibling, 2), 0);
    closer.close();
    CHECK_EQ(registrations_to_send(sibling, 2), 0);
}

// The peer is stopped during the close, so that it has yet to read the message.
TEST(closing_one_endpoint_on_a_queue_leaves_the_transfers_of_the_others_unharmed)
{
    use_verbs();
    enum : fi_addr_t { closer, sender, initiator };
    Process peer{[](const Channel& parent) {
        Endpoint endpoint{with_rma};
        for (std::size_t i = 0; i < siblings; ++i)
            connect(endpoint, parent);
        const Window window{endpoint, 0, MiB};
        announce(window.at(), parent);
        const Place place = learn_window(sender, parent);
        await_direct_access(endpoint, {closer, place.address, place.key});
        await_direct_access(endpoint, place);
        receive_message(endpoint, closer);
        parent.signal();

        parent.await();
        check_pattern(window.bytes(), 2);
        const auto write_directly = [&] { succeeds(write(endpoint, place, MiB, {.seed = 3})); };
        CHECK_EQ(growth_of(endpoint, Counter::direct_accesses, write_directly), 1);
        receive_message(endpoint, sender);
        parent.signal();
        parent.await();
    }};
    OneQueue queue;
    auto& endpoints = queue.endpoints;
    while (endpoints.size() < siblings)
        connect(queue.add(), peer);
    const Place place = learn_window(0, peer);
    const Window window{endpoints[sender], 0, MiB};
    announce(window.at(), peer);
    await_direct_access(endpoints[closer], place);
    await_direct_access(endpoints[initiator], place);
    succeeds(queue.send_message(endpoints[closer]));
    peer.await();

    peer.stop();
    const Op& send = queue.send_message(endpoints[sender]);
    const Op& written = write(endpoints[initiator], place, MiB, {.seed = 2});
    const Op& fetched = read(endpoints[initiator], place, MiB);
    endpoints[closer].close();
    succeeds(written);
    succeeds(fetched);
    check_pattern(fetched.buffer, 2);
    check_pending(send);

    peer.resume();
    peer.signal();
    succeeds(send);
    peer.await();
    check_pattern(window.bytes(), 3);
    for (const fi_addr_t survivor : {sender, initiator}) {
        check_stayed_on_verbs(endpoints[survivor]);
        CHECK_EQ(on_verbs(endpoints[survivor], Counter::reconnects), 0);
    }
    peer.signal();
    peer.join();
}

} // namespace weft::test
