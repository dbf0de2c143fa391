// What a rank costs while it waits.
#include "support/job.h"
#include "support/sleeper.h"
#include "support/usage.h"

#include <sched.h>

#include <algorithm>

namespace weft::test {

namespace {

// What is under way, and cannot move, for as long as the sleep lasts.
enum class Pending { nothing, unmatched_rendezvous, backlog_for_a_stopped_peer };
constexpr std::array pendings{Pending::nothing, Pending::unmatched_rendezvous,
                              Pending::backlog_for_a_stopped_peer};

// All sleepers, one for each way and each pending thing, sleep at the same time. The other ranks
// are a waker that sends them a message before and after, and a peer that is stopped meanwhile.
constexpr std::size_t sleepers = sleeps.size() * pendings.size();
constexpr fi_addr_t waker = sleepers;
constexpr fi_addr_t stopped = sleepers + 1;

constexpr Envelope before{.tag = 1, .seed = 1};
constexpr Envelope after{.tag = 2, .seed = 2};
constexpr Envelope unmatched{.tag = 3, .seed = 3};

int sleep_length_ms()
{
    // Falling asleep and waking take an emulated CPU more than a short sleep allows.
    return soaking() || in_guest() ? 10'000 : 1500;
}

Pending pending_of(std::size_t sleeper)
{
    return pendings[sleeper / sleeps.size()];
}

double share_of_a_core(const std::function<void()>& sleep)
{
    const Stopwatch stopwatch;
    const Seconds used = cpu_time();
    sleep();
    return (cpu_time() - used) / stopwatch.elapsed();
}

void fill_queue_to(fi_addr_t peer, const Endpoint& endpoint)
{
    const Bytes payload = pattern(credit_free_size, 0);
    ssize_t result = 0;
    while (result == 0)
        result = fi_inject(endpoint.ep(), payload.data(), payload.size(), peer);
    CHECK_EQ(result, -FI_EAGAIN);
}

void run_sleeper(Rank& rank)
{
    Sleeper self{sleeps[rank.index % sleeps.size()]};
    Endpoint& endpoint = self.endpoint;
    const Pending pending = pending_of(rank.index);
    rank.introduce({&endpoint});
    check_received(self.await(endpoint.receive(8, before)), 8, 1);
    if (pending == Pending::backlog_for_a_stopped_peer)
        succeeds(self.await(endpoint.send(stopped, 0)));
    rank.barrier();

    rank.launcher.sleep_until_readable();
    rank.launcher.await();
    if (pending == Pending::backlog_for_a_stopped_peer)
        fill_queue_to(stopped, endpoint);
    const Op* send = nullptr;
    if (pending == Pending::unmatched_rendezvous)
        send = &endpoint.send(waker, rendezvous_sized(), unmatched);
    const Op& receive = endpoint.receive(8, after);
    rank.launcher.signal();
    rank.launcher.write_value(share_of_a_core([&] { self.await(receive); }));
    check_received(receive, 8, 2);

    if (send != nullptr) {
        check_received(self.await(endpoint.receive(send->size(), unmatched)), send->size(), 3);
        succeeds(self.await(*send));
    }
}

void run_waker(Rank& rank)
{
    Sleeper self{Sleep::in_sread};
    Endpoint& endpoint = self.endpoint;
    rank.introduce({&endpoint});
    std::vector<const Op*> sends;
    std::size_t rendezvous = 0;
    for (fi_addr_t sleeper = 0; sleeper < sleepers; ++sleeper) {
        succeeds(self.await(endpoint.send(sleeper, 8, before)));
        if (pending_of(sleeper) == Pending::unmatched_rendezvous) {
            sends.push_back(&endpoint.send(sleeper, rendezvous_sized(), unmatched));
            ++rendezvous;
        }
    }
    rank.barrier();

    rank.launcher.sleep_until_readable();
    for (fi_addr_t sleeper = 0; sleeper < sleepers; ++sleeper)
        sends.push_back(&endpoint.send(sleeper, 8, after));
    for (; rendezvous > 0; --rendezvous)
        check_received(self.await(endpoint.receive(rendezvous_sized(), unmatched)),
                       rendezvous_sized(), 3);
    for (const Op* send : sends)
        succeeds(self.await(*send));
}

void run_stopped_peer(Rank& rank)
{
    Endpoint endpoint;
    rank.introduce({&endpoint});
    rank.barrier();
    rank.launcher.signal();
    rank.launcher.sleep_until_readable();
}

void confine_to_this_core()
{
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(sched_getcpu(), &cores);
    CHECK_EQ(sched_setaffinity(0, sizeof cores, &cores), 0);
}

// Plays ping-pong without ever yielding itself. Returns the median of empty reads for a message.
std::size_t empty_reads_in_ping_pong(const Channel& other, bool serves)
{
    constexpr std::size_t rounds = 100;
    Endpoint endpoint;
    const fi_addr_t peer = connect(endpoint, other);
    endpoint.detach();
    std::vector<std::size_t> empty_reads(rounds);
    for (std::size_t& count : empty_reads) {
        const Op& receive = endpoint.receive(8);
        if (serves)
            endpoint.inject(peer, 8);
        for (; !receive.done(); ++count)
            endpoint.poll();
        succeeds(receive);
        if (!serves)
            endpoint.inject(peer, 8);
    }
    std::ranges::sort(empty_reads);
    return empty_reads[rounds / 2];
}

} // namespace

TEST_ON_EACH_LINK(two_polling_ranks_on_one_core_soon_give_it_to_each_other)
{
    confine_to_this_core();
    Process peer{[](const Channel& parent) { empty_reads_in_ping_pong(parent, false); }};
    CHECK_LT(empty_reads_in_ping_pong(peer, true), 1000);
    peer.join();
}

TEST_ON_EACH_LINK(a_long_sleep_between_two_messages_takes_under_1_percent_of_a_core)
{
    Job job{sleepers + 2, [](Rank& rank) {
                (rank.index == waker     ? run_waker
                 : rank.index == stopped ? run_stopped_peer
                                         : run_sleeper)(rank);
            }};
    job[stopped].await();
    job[stopped].stop();
    for (std::size_t sleeper = 0; sleeper < sleepers; ++sleeper) {
        job[sleeper].signal();
        job[sleeper].await();
    }
    sleep_ms(sleep_length_ms());
    job[waker].signal();

    std::array<double, sleepers> shares{};
    for (std::size_t sleeper = 0; sleeper < sleepers; ++sleeper)
        shares[sleeper] = job[sleeper].read_value<double>();
    job[stopped].signal();
    job[stopped].resume();
    job.join();

    constexpr std::array labels{"with nothing pending", "with a rendezvous unmatched each way",
                                "with a backlog for a stopped peer"};
    for (std::size_t i = 0; i < pendings.size(); ++i) {
        const auto group = std::span{shares}.subspan(i * sleeps.size(), sleeps.size());
        report(labels[i], 100 * std::ranges::max(group), "% of a core at most");
    }
    for (std::size_t sleeper = 0; sleeper < sleepers; ++sleeper) {
        const Note way{"sleep", name_of(sleeps[sleeper % sleeps.size()])};
        const Note pending{"pending", labels[sleeper / sleeps.size()]};
        CHECK_LT(shares[sleeper], in_guest() ? 0.03 : 0.01); // Emulation slows every tick.
    }
}

TEST(a_sleep_on_an_event_queue_takes_under_1_percent_of_a_core)
{
    const Pair pair;
    const auto eq = pair.a.domain().open_eq();
    const double share = share_of_a_core([&] {
        std::uint32_t event = 0;
        fi_eq_entry entry{};
        CHECK_EQ(fi_eq_sread(eq.get(), &event, &entry, sizeof entry, sleep_length_ms() / 2, 0),
                 -FI_EAGAIN);
    });
    CHECK_LT(share, 0.01);
}

} // namespace weft::test
