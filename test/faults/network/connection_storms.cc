// More callers at once than a backlog or a limit on descriptors has room for.
#include "timeouts.h"

#include <sys/resource.h>

#include <algorithm>
#include <cstdio>
#include <ctime>

namespace weft::test {
namespace {

constexpr std::size_t crowd_size = 64;
constexpr rlim_t few_descriptors = 48;
constexpr rlim_t many_descriptors = 4096;

// As `ulimit -n` sets it, for as long as this lives.
class DescriptorLimit {
public:
    explicit DescriptorLimit(rlim_t limit)
    {
        CHECK_EQ(getrlimit(RLIMIT_NOFILE, &before_), 0);
        const rlimit changed{std::min(limit, before_.rlim_max), before_.rlim_max};
        CHECK_EQ(setrlimit(RLIMIT_NOFILE, &changed), 0);
    }
    DescriptorLimit(const DescriptorLimit&) = delete;
    DescriptorLimit& operator=(const DescriptorLimit&) = delete;
    ~DescriptorLimit() { setrlimit(RLIMIT_NOFILE, &before_); }

private:
    rlimit before_{};
};

// UBSan opens a pipe to check an object's type, and reports a fault if it cannot.
bool may_run_out_of_descriptors()
{
    if (sanitized())
        not_applicable_in_part("descriptors are not used up under a sanitizer");
    return !sanitized();
}

double cpu_seconds_of_other_threads()
{
    timespec own{};
    CHECK_EQ(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &own), 0);
    const Seconds on_this_thread =
        std::chrono::seconds{own.tv_sec} + std::chrono::nanoseconds{own.tv_nsec};
    return (cpu_time() - on_this_thread).count();
}

// Leaves all that the endpoint has to do meanwhile to weft's own thread, which must not spin.
void check_no_spin(Endpoint& endpoint, const std::function<void()>& wait)
{
    const double before = cpu_seconds_of_other_threads();
    const Stopwatch timer;
    endpoint.detach();
    wait();
    endpoint.attach();
    CHECK_LT(cpu_seconds_of_other_threads() - before, 0.2 + timer.elapsed().count() / 20);
}

// Whether the send got through. If not, its error names the limit.
bool got_through(const Op& send)
{
    if (finishes(send).err != 0)
        CHECK_CONTAINS(fails_with(FI_EHOSTUNREACH, send).text, "ulimit -n");
    return finishes(send).err == 0;
}

// Told who got through, checks that their messages came, and no other.
Process::Body server(rlim_t descriptors)
{
    return [descriptors](const Channel& parent) {
        const DescriptorLimit limit{descriptors};
        Endpoint endpoint;
        parent.write(endpoint.name());
        check_no_spin(endpoint, [&] { parent.sleep_until_readable(); });
        const Bytes senders = parent.read();
        for (const std::uint8_t sender : senders)
            check_received(endpoint.receive(inject_sized, {.tag = sender}), inject_sized, sender);
        CHECK_EQ(endpoint.counters().total(Counter::messages_received), senders.size());
    };
}

enum class Afterwards { stay, leave };

// Returns how many got through.
std::size_t call_all_at_once(rlim_t descriptors, Afterwards afterwards)
{
    enter_private_host();
    set_network_parameter("core/somaxconn", "8");
    Child listener{server(descriptors)};
    const Name name = listener.read();
    const DescriptorLimit room_for_the_crowd{many_descriptors};
    std::deque<Endpoint> crowd(crowd_size);

    listener.stop(); // So that the backlog does overflow.
    std::vector<const Op*> sends;
    for (Endpoint& caller : crowd) {
        const std::uint64_t number = sends.size();
        sends.push_back(
            &caller.send(caller.insert(name), inject_sized, {.tag = number, .seed = number}));
    }
    poll_for(0.2);
    listener.resume();

    wait_until([&] {
        sleep_ms(10); // A look at so many queues is dear.
        for (std::size_t i = 0; i < crowd_size; ++i) {
            if (afterwards == Afterwards::leave && sends[i]->done())
                crowd[i].close();
        }
        return std::ranges::all_of(sends, &Op::done);
    });
    Bytes senders;
    for (std::size_t i = 0; i < crowd_size; ++i) {
        if (got_through(*sends[i]))
            senders.push_back(static_cast<std::uint8_t>(i));
    }
    listener.write(senders);
    crowd.clear();
    listener.join();
    return senders.size();
}

} // namespace

WAITING_TESTS(a_crowd_gets_through_a_backlog_of_eight, LinkKind)
{
    CHECK_EQ(call_all_at_once(many_descriptors, Afterwards::stay), crowd_size);
}

WAITING_TESTS(callers_for_whom_a_listener_has_no_descriptor_are_told_of_the_limit, LinkKind)
{
    if (!may_run_out_of_descriptors())
        return;
    // The kernel sends a SYN again once a second, and each volley may get only a backlog's worth
    // in.
    use_timeout(2 * short_timeout);
    const std::size_t admitted = call_all_at_once(few_descriptors, Afterwards::stay);
    CHECK_GT(admitted, 0);
    CHECK_LT(admitted, few_descriptors);
}

WAITING_TESTS(callers_get_the_descriptors_of_those_that_have_left, LinkKind)
{
    if (!may_run_out_of_descriptors())
        return;
    CHECK_EQ(call_all_at_once(few_descriptors, Afterwards::leave), crowd_size);
}

WAITING_TESTS(a_client_that_runs_out_of_descriptors_names_the_limit, LinkKind)
{
    if (!may_run_out_of_descriptors())
        return;
    use_timeout(short_timeout);
    Child client{[](const Channel& parent) {
        const DescriptorLimit limit{few_descriptors};
        Endpoint endpoint;
        for (std::size_t peer = 0; peer < crowd_size; ++peer)
            endpoint.insert(parent.read());
        std::vector<const Op*> sends;
        sends.reserve(crowd_size);
        for (fi_addr_t peer = 0; peer < crowd_size; ++peer)
            sends.push_back(&endpoint.send(peer, inject_sized, {.seed = peer}));
        check_no_spin(endpoint, [] { poll_for(short_timeout); });
        Bytes reached;
        for (const Op* send : sends)
            reached.push_back(got_through(*send) ? 1 : 0);
        parent.write(reached);
    }};
    const DescriptorLimit room_for_the_crowd{many_descriptors};
    std::deque<Endpoint> crowd(crowd_size);
    for (Endpoint& peer : crowd) {
        peer.detach();
        client.write(peer.name());
    }

    const Bytes reached = client.read();
    client.join();
    CHECK_GT(std::ranges::count(reached, 1), 0);
    CHECK_LT(std::ranges::count(reached, 1), few_descriptors);
    for (std::size_t peer = 0; peer < crowd_size; ++peer) {
        crowd[peer].attach();
        if (reached.at(peer) != 0)
            check_received(crowd[peer].receive(inject_sized), inject_sized, peer);
        CHECK_EQ(crowd[peer].counters().total(Counter::messages_received), reached[peer]);
        crowd[peer].detach();
    }
}

WAITING_TEST(silent_callers_cost_few_descriptors_and_keep_no_peer_out)
{
    constexpr rlim_t descriptors = 128;
    constexpr std::size_t silent_callers = 200;
    use_link(LinkKind::tcp);
    const Setting one_queue_for_all{"FI_WEFT_IFACE", "127.0.0.1/32"};
    Child listener{[](const Channel& parent) {
        const DescriptorLimit limit{descriptors};
        Endpoint endpoint;
        const std::size_t at_rest = open_descriptors("socket:").size();
        const Op& receive = endpoint.receive(eager_sized);
        parent.write(endpoint.name());

        std::size_t most = 0;
        wait_until([&] {
            sleep_ms(5);
            most = std::max(most, open_descriptors("socket:").size() - at_rest);
            return receive.done();
        });
        check_received(receive, eager_sized, 1);
        CHECK_GE(most, descriptors / 4);
        CHECK_LE(most, descriptors / 4 + 2); // The peer, and one that is about to make way.
        // The peer came last, long before the first of them would have timed out.
        CHECK_GE(endpoint.counters().total(Counter::strangers), silent_callers - descriptors / 4);
    }};
    const Name name = listener.read();
    std::deque<BareSocket> silent;
    while (silent.size() < silent_callers)
        silent.emplace_back(port_in(name));

    Endpoint peer;
    succeeds(peer.send(peer.insert(name), eager_sized, {.seed = 1}));
    listener.join();
}

WAITING_TEST(the_bound_on_silent_callers_is_for_a_whole_process)
{
    constexpr rlim_t descriptors = 256;
    constexpr std::size_t endpoints = 3;
    use_link(LinkKind::tcp);
    Child listener{[](const Channel& parent) {
        const DescriptorLimit limit{descriptors};
        const std::deque<Endpoint> all(endpoints);
        const std::size_t at_rest = open_descriptors("socket:").size();
        for (const Endpoint& endpoint : all)
            parent.write(endpoint.name());
        parent.await();
        // Each endpoint has had to make room, so each holds as many as it may.
        for (const Endpoint& endpoint : all)
            wait_until([&] { return endpoint.counters().total(Counter::strangers) > 0; });
        const std::size_t held = open_descriptors("socket:").size() - at_rest;
        CHECK_GT(held, 8 * endpoints);
        CHECK_LE(held, descriptors / 4 + 8 * endpoints);
    }};
    std::deque<BareSocket> silent;
    for (std::size_t endpoint = 1; endpoint <= endpoints; ++endpoint) {
        const std::uint16_t port = port_in(listener.read());
        while (silent.size() < endpoint * (descriptors / 4 + 8))
            silent.emplace_back(port);
    }
    listener.signal();
    listener.join();
}

} // namespace weft::test
