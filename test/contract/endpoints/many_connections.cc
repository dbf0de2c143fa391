// A server whose connections share one completion queue: what they cost, and that each is still on
// its own.
#include "shared_queue.h"

#include "support/sleeper.h"
#include "support/usage.h"

#include <rdma/fi_tagged.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

namespace weft::test {
namespace {

constexpr Options for_sleeping{.wait_obj = FI_WAIT_UNSPEC};

// The seeds of what the two ends of a connection send.
std::uint64_t request_seed(std::size_t connection)
{
    return 2 * connection;
}

std::uint64_t reply_seed(std::size_t connection)
{
    return 2 * connection + 1;
}

// Round trips are timed with no harness between the calls. This returns the message's tag.
std::uint64_t spin_for_entry(fid_cq* cq)
{
    fi_cq_tagged_entry entry{};
    ssize_t result = 0;
    while ((result = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN) {
    }
    CHECK_EQ(result, 1);
    return entry.tag;
}

void expect_ping(const Sibling& sibling)
{
    CHECK_EQ(fi_trecv(sibling.ep(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, 0, any_tag, nullptr), 0);
}

constexpr std::uint64_t last_ping = 1;

void ping(const Sibling& sibling, std::uint64_t tag)
{
    ssize_t result = 0;
    while ((result = fi_tinject(sibling.ep(), nullptr, 0, FI_ADDR_UNSPEC, tag)) == -FI_EAGAIN) {
    }
    CHECK_EQ(result, 0);
}

// What a client is to do, on the connections from `first` to before `end`.
struct Order {
    enum class Kind { request, request_of_sleeper, echo_pings, leave } kind;
    std::size_t first = 0;
    std::size_t end = 0;
    std::size_t size = 0;
};

// A process that has the server's connections from `first` to before `end`.
class Client : public Process {
public:
    Client(std::size_t first, std::size_t end)
        : Process{[=](const Channel& server) { obey(server, first, end); }}, first{first}, end{end}
    {}

    const std::size_t first;
    const std::size_t end;

private:
    static void obey(const Channel& server, std::size_t first, std::size_t end)
    {
        server.sleep_until_readable();
        const Name listener = server.read();
        SharedQueue queue{domain_for(FI_EP_MSG, for_sleeping)};
        for (std::size_t connection = first; connection < end; ++connection)
            queue.connect(listener);
        for (;;) {
            server.sleep_until_readable();
            const auto order = server.read_value<Order>();
            if (order.kind == Order::Kind::leave)
                return;
            if (order.kind == Order::Kind::echo_pings) {
                echo_pings(queue, queue[order.first - first]);
                continue;
            }
            if (order.kind == Order::Kind::request_of_sleeper)
                await_sleep_of(getppid());
            request(queue, order, first);
            server.signal();
        }
    }

    static void echo_pings(const SharedQueue& queue, const Sibling& sibling)
    {
        for (std::uint64_t tag = 0; tag != last_ping;) {
            expect_ping(sibling);
            tag = spin_for_entry(queue.cq());
            ping(sibling, tag);
        }
    }

    static void request(SharedQueue& queue, const Order& order, std::size_t first)
    {
        std::vector<Transfer> transfers;
        for (std::size_t connection = order.first; connection < order.end; ++connection) {
            Sibling& sibling = queue[connection - first];
            transfers.push_back({sibling.send(order.size, {.seed = request_seed(connection)}),
                                 sibling.receive(order.size)});
        }
        for (std::size_t connection = order.first; const Transfer& transfer : transfers) {
            succeeds(transfer.send);
            check_received(transfer.receive, order.size, reply_seed(connection++));
        }
    }
};

class Server {
public:
    explicit Server(std::vector<Client*> clients) : clients_{std::move(clients)}
    {
        for (const Client* client : clients_) {
            client->write(listener_.name);
            for (std::size_t connection = client->first; connection < client->end; ++connection)
                queue_.accept(listener_);
        }
    }

    std::size_t count() const { return clients_.back()->end; }

    void serve_all(std::size_t size)
    {
        for (const Client* client : clients_)
            serve({Order::Kind::request, client->first, client->end, size});
    }

    // Answers one request on each connection of the order, which must all be one client's.
    void serve(const Order& order)
    {
        const Client& client = client_of(order.first);
        std::vector<const Op*> requests;
        for (std::size_t connection = order.first; connection < order.end; ++connection)
            requests.push_back(&queue_[connection].receive(order.size));
        client.write_value(order);
        for (std::size_t connection = order.first; const Op* request : requests) {
            const Note note{"connection", connection};
            while (order.kind == Order::Kind::request_of_sleeper && !request->done())
                CHECK(take_entry_from(queue_.cq(), patience_ms));
            check_received(*request, order.size, request_seed(connection));
            queue_[connection].send(order.size, {.seed = reply_seed(connection)});
            ++connection;
        }
        client.await();
        queue_.poll();
    }

    // As a share of one core, while it waits in fi_cq_sread.
    double idle_load() const
    {
        CHECK(!take_entry_from(queue_.cq(), 300)); // The progress thread slows down meanwhile.
        const Seconds before = cpu_time();
        const Stopwatch watch;
        CHECK(!take_entry_from(queue_.cq(), 600));
        return (cpu_time() - before) / watch.elapsed();
    }

    // This many reads also leave every connection quiet for long enough not to be polled.
    Seconds empty_read() const
    {
        constexpr int batch = 100;
        std::vector<Seconds> times(300);
        for (Seconds& time : times) {
            fi_cq_tagged_entry entry{};
            int empty = 0;
            const Stopwatch watch;
            for (int read = 0; read < batch; ++read)
                empty += fi_cq_read(queue_.cq(), &entry, 1) == -FI_EAGAIN ? 1 : 0;
            time = watch.elapsed() / batch;
            CHECK_EQ(empty, batch);
        }
        return median_of(times);
    }

    Seconds round_trip()
    {
        const Sibling& sibling = queue_[0];
        client_of(0).write_value(Order{Order::Kind::echo_pings});
        std::vector<Seconds> times;
        const Stopwatch in_all;
        for (std::uint64_t tag = 0; tag != last_ping;) {
            tag = in_all.elapsed() > Seconds{0.1} ? last_ping : 0;
            const Stopwatch watch;
            expect_ping(sibling);
            ping(sibling, tag);
            CHECK_EQ(spin_for_entry(queue_.cq()), tag);
            times.push_back(watch.elapsed());
        }
        return median_of(times);
    }

    Seconds close_all()
    {
        const Stopwatch watch;
        for (std::size_t connection = 0; connection < count(); ++connection)
            queue_[connection].close();
        const Seconds time = watch.elapsed();
        for (Client* client : clients_) {
            client->write_value(Order{Order::Kind::leave});
            client->join();
        }
        return time;
    }

private:
    static Seconds median_of(std::vector<Seconds> times)
    {
        std::ranges::sort(times);
        return times[times.size() / 2];
    }

    const Client& client_of(std::size_t connection) const
    {
        return **std::ranges::find_if(clients_,
                                      [&](const Client* one) { return connection < one->end; });
    }

    std::vector<Client*> clients_;
    const Listener listener_{domain_for(FI_EP_MSG, for_sleeping)};
    SharedQueue queue_{listener_.domain};
};

void report_times_and_close(Server& server)
{
    const std::string with = " with " + std::to_string(server.count());
    report("empty read" + with, server.empty_read().count() * 1e9, "ns");
    report("round trip" + with, server.round_trip().count() * 1e6, "us");
    report("closing all" + with, server.close_all().count() * 1e3, "ms");
}

std::size_t connection_count()
{
    if (const char* chosen = std::getenv("WEFT_TEST_CONNECTIONS"))
        return std::stoul(chosen);
    return soaking() ? 1000 : 200;
}

void raise_descriptor_limit()
{
    rlimit limit{};
    CHECK_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = limit.rlim_max;
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

} // namespace

// WEFT_TEST_CONNECTIONS chooses how many. The times are medians, and are only reported.
TEST_ON_EACH_LINK(many_connections_on_one_queue_cost_little_more_than_one)
{
    if (current_link().kind == LinkKind::verbs)
        not_applicable("these limits leave out an adapter's threads and descriptors");
    raise_descriptor_limit();
    const std::size_t count = connection_count();
    Client sole{0, 1};
    Client first_half{0, count / 2};
    Client second_half{count / 2, count};
    {
        Server server{{&sole}};
        server.serve_all(inject_sized);
        report_times_and_close(server);
    }

    const std::size_t other_threads = thread_count() - 1; // A sanitizer may have one.
    const std::size_t descriptors_before = open_descriptors().size();
    const Stopwatch watch;
    Server server{{&first_half, &second_half}};
    report("connecting each", watch.elapsed().count() * 1e6 / double(count), "us");
    server.serve_all(inject_sized);
    server.serve_all(eager_sized);

    const std::size_t threads = thread_count() - other_threads;
    const std::size_t descriptors = open_descriptors().size() - descriptors_before;
    const double load = server.idle_load();
    report("threads", double(threads), "");
    report("descriptors", double(descriptors), "");
    report("idle load", 100 * load, "% of a core");
    CHECK_LE(threads, 3);
    CHECK_LE(descriptors, count + count / 50 + 30);
    CHECK_LT(load, sanitized() ? 0.05 : 0.01);

    // No connection has its turn twice, so each has been quiet for long.
    constexpr std::size_t turns = 10;
    const auto serve_quiet = [&](Order::Kind kind, std::size_t turn) {
        const std::size_t connection = turn * count / (2 * turns);
        server.serve({kind, connection, connection + 1, turn % 3 == 0 ? rendezvous_sized() : 8});
    };
    server.empty_read();
    check_no_round_is_late(
        turns, [&](std::size_t turn) { serve_quiet(Order::Kind::request_of_sleeper, 2 * turn); });
    check_no_round_is_late(
        turns, [&](std::size_t turn) { serve_quiet(Order::Kind::request, 2 * turn + 1); });
    report_times_and_close(server);
}

// The message lies in the pool that all of the queue's endpoints send through. No ring could hold
// it, so a late round's send completes only if the earlier rounds have given their chunks back.
TEST(what_a_closed_endpoint_has_sent_outlasts_its_siblings_traffic)
{
    static constexpr std::size_t rounds = 20;
    static constexpr std::size_t size = 60 * KiB;
    constexpr std::size_t pool_size = 1 * MiB;
    const Setting only{"FI_WEFT_LINKS", "shm"};
    Process late_reader{[](const Channel& server) {
        const Name listener = server.read();
        for (std::size_t round = 0; round < rounds; ++round) {
            Side side{domain_for(FI_EP_MSG)};
            side.connect(listener);
            side.expect(FI_CONNECTED);
            succeeds(side.send(8)); // Its first grant of credit is ahead of this.
            const Op& receive = side.receive(size);
            server.signal();
            check_received(receive, size, round + 1);
            side.expect(FI_SHUTDOWN);
            server.signal();
            server.await();
        }
    }};
    const Listener listener;
    SharedQueue queue{listener.domain};
    Side partner{domain_for(FI_EP_MSG)};
    Sibling& busy = queue.admit(listener, partner);
    check_delivered(partner.send(8), busy.receive(8));
    const std::size_t sockets = open_descriptors("socket:").size();

    late_reader.write(listener.name);
    for (std::size_t round = 0; round < rounds; ++round) {
        const Note note{"round", round};
        Sibling& leaving = queue.accept(listener);
        succeeds(leaving.receive(8));
        late_reader.await();
        late_reader.stop();
        succeeds(leaving.send(size, {.seed = round + 1}));
        leaving.close();
        check_delivered(busy.send(pool_size), partner.receive(pool_size));
        late_reader.resume();
        late_reader.await();
        wait_until([&] { return open_descriptors("socket:").size() <= sockets; });
        late_reader.signal();
    }
    late_reader.join();
}

TEST_ON_EACH_LINK(a_counter_of_several_connections_goes_on_driving_those_that_are_left)
{
    const Listener listener{domain_for(FI_EP_MSG, {.counted = FI_RECV})};
    SharedQueue queue{listener.domain};
    queue.detach();
    Side stays{domain_for(FI_EP_MSG)};
    const Side leaves{domain_for(FI_EP_MSG)};
    Sibling& sibling = queue.admit(listener, stays);
    queue.admit(listener, leaves).close();

    // The progress thread would deliver them too, but hardly ever within so few reads.
    constexpr std::size_t rounds = 100;
    std::size_t prompt = 0;
    for (std::size_t round = 1; round <= rounds; ++round) {
        const Op& receive = sibling.receive(8);
        const Op& send = stays.send(8);
        stays.poll();
        const auto has_arrived = [&] { return fi_cntr_read(queue.counter()) == round; };
        for (int reads = 0; reads < 10 && !has_arrived(); ++reads) {
        }
        prompt += has_arrived() ? 1 : 0;
        wait_until(has_arrived);
        queue.poll();
        check_delivered(send, receive);
    }
    if (!in_guest())
        CHECK_GT(prompt, rounds / 2);
}

// Exit waits a little for a lock that is held. Once for each endpoint would outlast join().
TEST(exit_from_a_signal_handler_waits_only_once_for_a_queue_of_many_endpoints)
{
    if (sanitized())
        not_applicable("the sanitizers object to exit() in a signal handler");
    Process{[](const Channel&) {
        raise_descriptor_limit();
        const Listener listener;
        SharedQueue queue{listener.domain};
        queue.detach();
        Side partner{domain_for(FI_EP_MSG)};
        queue.admit(listener, partner).receive(8);
        for (int i = 0; i < 500; ++i)
            queue.open(*queue.domain->info);
        succeeds(partner.send(8));

        std::signal(SIGSEGV, [](int) { std::exit(EXIT_SUCCESS); });
        void* unwritable = mmap(nullptr, 4 * KiB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (;;)
            CHECK_EQ(fi_cq_read(queue.cq(), unwritable, 1), -FI_EAGAIN);
    }}.join();
}

} // namespace weft::test
