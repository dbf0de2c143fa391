// A process that makes no call serves its peers at once, and is idle otherwise: always under
// FI_PROGRESS_AUTO, and for RMA and atomics under manual progress too.
#include "support/counting.h"
#include "support/sleeper.h"
#include "support/usage.h"

namespace weft::test {

namespace {

constexpr Options automatic{
    .caps = one_sided_caps, .counted = FI_REMOTE_WRITE, .progress = FI_PROGRESS_AUTO};

// Waits for the other process with no call to weft.
void stay_away_until_told(const Channel& other)
{
    other.sleep_until_readable();
    other.await();
}

// What a process leaves for its background thread to do.
enum class Task { atomic, long_receive, long_send, triggered_send };
constexpr std::array tasks{Task::atomic, Task::long_receive, Task::long_send, Task::triggered_send};
constexpr std::size_t rounds_of_a_task = 6;

void leave_tasks(const Channel& parent)
{
    Endpoint endpoint{automatic};
    const Window window{endpoint, A, 8};
    cell_of(window.bytes()) = 0;
    const fi_addr_t peer = connect(endpoint, parent);
    announce(window.at(), parent);
    Triggering triggering{endpoint};
    fid_cntr* writes = endpoint.counter(FI_REMOTE_WRITE);
    for (const Task task : tasks) {
        for (std::uint64_t round = 0; round < rounds_of_a_task; ++round) {
            const Op* op = nullptr;
            if (task == Task::long_receive) {
                op = &endpoint.receive(rendezvous_sized());
            } else if (task == Task::long_send) {
                op = &endpoint.send(peer, rendezvous_sized(), {.seed = round});
            } else if (task == Task::triggered_send) {
                Op& send = endpoint.outgoing(eager_sized, round);
                void* context = triggering.context(send, {writes, fi_cntr_read(writes) + 1});
                CHECK_EQ(triggering.try_send(send, peer, context), 0);
                op = &send;
            }
            poll_attached();
            parent.signal();
            stay_away_until_told(parent);
            if (task == Task::long_receive)
                check_received(*op, rendezvous_sized(), round);
            else if (op != nullptr)
                succeeds(*op);
        }
    }
}

// If each waited for the thread's next tick, together they would take several times the limit.
void check_round_trips_to_absent(const Options& options, bool sleeps)
{
    const std::uint64_t rounds = in_guest() ? 100 : soaking() ? 20'000 : 2000;
    Process target{[&](const Channel& parent) {
        Endpoint endpoint{options};
        const Window window{endpoint, A, 8 + inject_sized};
        cell_of(window.bytes()) = 0;
        connect(endpoint, parent);
        announce(window.at(), parent);
        stay_away_until_told(parent);
        CHECK_EQ(cell_of(window.bytes()), rounds);
        check_pattern(window.bytes().subspan(8), rounds - 1);
    }};
    Sleeper self{Sleep::in_sread};
    Endpoint& endpoint = self.endpoint;
    const Place cell = learn_window(connect(endpoint, target), target);
    const Place rest{cell.peer, cell.address + 8, cell.key};

    const auto await = [&](const Op& op) { succeeds(sleeps ? self.await(op) : op); };
    const Stopwatch stopwatch;
    for (std::uint64_t round = 0; round < rounds; ++round) {
        Op& sum = fetch_add(endpoint, cell);
        await(sum);
        CHECK_EQ(cell_of(sum.buffer), round);
        await(write(endpoint, rest, inject_sized, {.flags = FI_DELIVERY_COMPLETE, .seed = round}));
        const Op& copy = read(endpoint, rest, inject_sized);
        await(copy);
        check_pattern(copy.buffer, round);
        endpoint.forget_done();
    }
    report("a round trip", 1e6 * stopwatch.elapsed().count() / 3 / static_cast<double>(rounds),
           "us");
    target.signal();
    target.join();
}

} // namespace

TEST_ON_EACH_LINK_WITHIN(an_automatic_target_serves_thousands_of_round_trips_with_no_call, 20)
{
    check_round_trips_to_absent(automatic, true);
}

TEST_ON_EACH_LINK_WITHIN(an_initiator_that_polls_wakes_a_manual_target_that_makes_no_call, 20)
{
    check_round_trips_to_absent({.caps = one_sided_caps}, false);
}

TEST_ON_EACH_LINK_WITHIN(an_initiator_that_sleeps_wakes_a_manual_target_that_makes_no_call, 20)
{
    check_round_trips_to_absent({.caps = one_sided_caps}, true);
}

TEST_ON_EACH_LINK(a_target_that_stays_silent_is_woken_only_a_few_times)
{
    Process target{[](const Channel& parent) {
        Endpoint endpoint{{.caps = one_sided_caps}};
        const Window window{endpoint, A, 8};
        connect(endpoint, parent);
        announce(window.at(), parent);
        stay_away_until_told(parent);
    }};
    Endpoint endpoint{{.caps = one_sided_caps}};
    const Place cell = learn_window(connect(endpoint, target), target);
    target.stop();
    // The access cannot even start until the target has answered this.
    endpoint.send(cell.peer, rendezvous_sized());
    const Op& sum = fetch_add(endpoint, cell);
    const auto wake_ups = [&] { return endpoint.counters().total(Counter::wake_ups); };
    wait_until([&] { return wake_ups() > 0; });
    const Stopwatch stopwatch;
    wait_until([&] { return stopwatch.elapsed() > Seconds{0.3}; });
    CHECK_LE(wake_ups(), 12);
    target.resume();
    succeeds(sum);
    endpoint.close();
    target.signal();
    target.join();
}

TEST_ON_EACH_LINK(an_automatic_process_that_has_just_left_keeps_no_peer_waiting)
{
    Process absent{leave_tasks};
    Sleeper self{Sleep::in_sread};
    Endpoint& endpoint = self.endpoint;
    const fi_addr_t peer = connect(endpoint, absent);
    const Place cell = learn_window(peer, absent);
    const auto receive = [&](std::size_t size, std::uint64_t seed) {
        check_received(self.await(endpoint.receive(size)), size, seed);
    };
    for (const Task task : tasks) {
        const Note note{"task", task};
        check_no_round_is_late(rounds_of_a_task, [&](std::uint64_t round) {
            stay_away_until_told(absent);
            sleep_ms(3 * round); // Before, while and after the thread takes over.
            if (task == Task::atomic) {
                Op& sum = fetch_add(endpoint, cell);
                succeeds(self.await(sum));
                CHECK_EQ(cell_of(sum.buffer), round);
            } else if (task == Task::long_receive) {
                succeeds(self.await(endpoint.send(peer, rendezvous_sized(),
                                                  {.flags = FI_DELIVERY_COMPLETE, .seed = round})));
            } else if (task == Task::long_send) {
                receive(rendezvous_sized(), round);
            } else {
                succeeds(self.await(write(endpoint, cell, 8)));
                receive(eager_sized, round);
            }
            absent.signal();
        });
    }
    absent.join();
}

TEST_ON_EACH_LINK(an_automatic_endpoint_with_nothing_to_do_takes_under_1_percent_of_a_core)
{
    Pair pair{automatic};
    const Op& unmatched = pair.send_ahead(rendezvous_sized());
    const Op& unread = pair.a.receive(8, {.tag = 1});
    const Op& send = pair.b.send(A, 8, {.tag = 1});
    sleep_ms(50);

    const Stopwatch stopwatch;
    const Seconds used = cpu_time();
    sleep_ms(soaking() || in_guest() ? 10'000 : 500);
    const double share_of_each = (cpu_time() - used) / stopwatch.elapsed() / 2;
    report("an idle endpoint", 100 * share_of_each, "% of a core");
    CHECK_LT(share_of_each, in_guest() ? 0.03 : 0.01); // Emulation slows every tick.

    check_delivered(send, unread);
    check_delivered(unmatched, pair.b.receive(rendezvous_sized()));
}

} // namespace weft::test
