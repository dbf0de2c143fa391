#include "pair.h"

namespace weft::test {
namespace {

constexpr Envelope greeting{.tag = 0x6772'6565'7469'6e67, .seed = 1};
constexpr std::size_t greeting_size = 24;

} // namespace

void for_each_arrival(const std::function<void(Arrival)>& body)
{
    for (const Arrival arrival : {Arrival::expected, Arrival::unexpected}) {
        const Note note{"arrival", arrival == Arrival::expected ? "expected" : "unexpected"};
        body(arrival);
    }
}

void for_each_path(const std::function<void(Arrival, std::size_t)>& body)
{
    for_each_arrival([&](Arrival arrival) {
        for_each_protocol([&](std::size_t size) { body(arrival, size); });
    });
}

void arrange(Arrival arrival, const Endpoint& receiver, const std::function<void()>& send,
             const std::function<void()>& receive, Where where)
{
    if (arrival == Arrival::expected) {
        receive();
        send();
        return;
    }
    const std::uint64_t before = receiver.counters().total(Counter::unexpected);
    send();
    wait_until([&] { return receiver.counters().total(Counter::unexpected) > before; }, where);
    receive();
}

Op& send_ahead(Endpoint& sender, const Endpoint& receiver, fi_addr_t to, std::size_t size,
               const Envelope& envelope, Where where)
{
    Op& op = sender.outgoing(size, envelope.seed);
    const auto send = [&] { sender.start_send(op, to, envelope, where); };
    const auto no_receive = [] {};
    arrange(Arrival::unexpected, receiver, send, no_receive, where);
    return op;
}

Pair::Pair(const Options& options) : a{options}, b{options}
{
    introduce({&a, &b});
    check_round_trip();
}

Op& Pair::send_ahead(std::size_t size, const Envelope& envelope, Where where)
{
    return test::send_ahead(a, b, B, size, envelope, where);
}

Transfer Pair::start(Arrival arrival, std::size_t size, std::size_t capacity, const Envelope& sent,
                     const Envelope& wanted, Where where)
{
    const Transfer transfer{a.outgoing(size), b.incoming(capacity)};
    arrange(
        arrival, b, [&] { a.start_send(transfer.send, B, sent, where); },
        [&] { b.start_receive(transfer.receive, wanted, where); }, where);
    return transfer;
}

void Pair::check_round_trip(Where where)
{
    const auto pass = [&](Endpoint& sender, Endpoint& receiver, fi_addr_t to) {
        const Op& receive = receiver.receive(greeting_size, greeting, where);
        succeeds(sender.send(to, greeting_size, greeting, where), where);
        succeeds(receive, where); // Its entry may be of a format with no length.
        check_pattern(receive.buffer, *greeting.seed, where);
    };
    pass(a, b, B);
    pass(b, a, A);
}

void Pair::admit(Endpoint& c)
{
    CHECK_EQ(a.insert(c.name()), C);
    CHECK_EQ(b.insert(c.name()), C);
    for (const Endpoint* known : {&a, &b, &c})
        c.insert(known->name());
}

void open_devices_of(Endpoint& endpoint)
{
    if (current_link().kind != LinkKind::verbs)
        return;
    const auto sockets = [] { return open_descriptors("socket:").size(); };
    const std::size_t before = sockets();
    {
        Endpoint caller;
        const Op& receive = endpoint.receive(greeting_size, greeting);
        check_delivered(caller.send(caller.insert(endpoint.name()), greeting_size, greeting),
                        receive);
    }
    wait_until([&] { return sockets() == before + 1; }); // its wake socket
}

fi_addr_t meet(const Endpoint& endpoint, const Channel& other)
{
    other.write(endpoint.name());
    return endpoint.insert(other.read());
}

fi_addr_t connect(Endpoint& endpoint, const Channel& other)
{
    const fi_addr_t peer = meet(endpoint, other);
    const Op& receive = endpoint.receive(greeting_size, greeting);
    check_delivered(endpoint.send(peer, greeting_size, greeting), receive);
    other.signal(); // Neither side goes on, perhaps to die, until both are done.
    other.await();
    return peer;
}

} // namespace weft::test
