// Hundreds of peers, and more ranks than cores.
#include "support/job.h"
#include "support/pair.h"
#include "support/usage.h"

#include <sched.h>

#include <algorithm>

namespace weft::test {

namespace {

using Neighbours = std::function<bool(fi_addr_t one, fi_addr_t other)>;

// Each of a rank's endpoints starts a message to and from each neighbour, all at once.
void exchange_with_neighbours(Rank& rank, std::size_t own, std::size_t total,
                              const Neighbours& are_neighbours)
{
    const auto size_between = [](fi_addr_t from, fi_addr_t to) {
        const fi_addr_t mixed = from + 3 * to;
        return mixed % 61 == 0 ? rendezvous_sized() : mixed % 5 == 0 ? eager_sized : inject_sized;
    };
    struct Exchange {
        fi_addr_t self;
        fi_addr_t peer;
        Transfer transfer;
    };

    const Endpoints endpoints{own};
    fi_addr_t self = rank.introduce(endpoints.all());
    std::vector<Exchange> exchanges;
    for (Endpoint* endpoint : endpoints.all()) {
        for (fi_addr_t peer = 0; peer < total; ++peer) {
            if (peer == self || !are_neighbours(self, peer))
                continue;
            Op& send =
                endpoint->send(peer, size_between(self, peer), {.seed = self * total + peer});
            Op& receive = endpoint->receive(size_between(peer, self), {.source = peer});
            exchanges.push_back({self, peer, {send, receive}});
        }
        ++self;
    }
    for (const auto& [to, from, transfer] : exchanges) {
        check_received(transfer.receive, size_between(from, to), from * total + to);
        succeeds(transfer.send);
    }
    std::size_t peers = 0;
    for (const Endpoint* endpoint : endpoints.all())
        peers += endpoint->counters().on(current_link().kind, Counter::peers);
    CHECK_EQ(peers, exchanges.size());
    rank.barrier(); // All are connected at once.
}

void keep_to_two_cores()
{
    cpu_set_t cores;
    CHECK_EQ(sched_getaffinity(0, sizeof cores, &cores), 0);
    for (int core = CPU_SETSIZE - 1; CPU_COUNT(&cores) > 2; --core)
        CPU_CLR(core, &cores);
    CHECK_EQ(sched_setaffinity(0, sizeof cores, &cores), 0);
}

// By recursive doubling. It spins as an MPI library does, so any yielding is weft's own.
std::uint64_t allreduce(const Rank& rank, Endpoint& endpoint, std::uint64_t sum)
{
    for (std::size_t distance = 1; distance < rank.count; distance *= 2) {
        const fi_addr_t partner = rank.index ^ distance;
        Op& receive = endpoint.receive(sizeof sum, {.source = partner});
        Op& send = endpoint.outgoing(sizeof sum);
        std::memcpy(send.data(), &sum, sizeof sum);
        endpoint.start_send(send, partner);
        while (!send.done() || !receive.done())
            endpoint.poll();
        succeeds(send);
        succeeds(receive);
        std::uint64_t theirs = 0;
        std::memcpy(&theirs, receive.data(), sizeof theirs);
        sum += theirs;
    }
    endpoint.forget_done();
    return sum;
}

} // namespace

TEST_ON_EACH_LINK(three_hundred_endpoints_exchange_with_one)
{
    const std::size_t each = in_guest() ? 10 : 50; // It has neither the memory nor the speed.
    const auto run = [each](Rank& rank) {
        exchange_with_neighbours(
            rank, rank.index == 0 ? 1 : each, 1 + 6 * each,
            [](fi_addr_t one, fi_addr_t other) { return one == 0 || other == 0; });
    };
    Job{7, run}.join();
}

TEST_ON_EACH_LINK(sixty_four_endpoints_go_all_to_all)
{
    const std::size_t total = in_guest() ? 16 : 64; // Emulation is too slow for more.
    const auto run = [total](Rank& rank) {
        exchange_with_neighbours(rank, total / rank.count, total,
                                 [](fi_addr_t, fi_addr_t) { return true; });
    };
    Job{soaking() ? total : 8, run}.join();
}

// A rank that spins until it is preempted burns a time slice for a message. Unlike the wall time,
// the CPU time that it burns does not depend on what else the host runs.
TEST_ON_EACH_LINK(eight_ranks_on_two_cores_lose_no_time_slice_in_an_allreduce)
{
    constexpr std::size_t ranks = 8;
    constexpr std::uint64_t allreduces = 1000;
    constexpr double shortest_time_slice_us = 700; // Linux's, on one core. It grows with more.
    constexpr double guests_tick_us = 4000;        // No slice there is shorter.
    keep_to_two_cores();
    Job job{ranks, [](Rank& rank) {
                Endpoint endpoint;
                rank.introduce({&endpoint});
                allreduce(rank, endpoint, 0); // Connects.
                const Seconds before = cpu_time();
                for (std::uint64_t i = 1; i <= allreduces; ++i)
                    CHECK_EQ(allreduce(rank, endpoint, i << (8 * rank.index)),
                             i * 0x0101'0101'0101'0101);
                rank.launcher.write_value(cpu_time() - before);
            }};
    job.join();
    double busiest_us = 0;
    for (std::size_t rank = 0; rank < ranks; ++rank)
        busiest_us =
            std::max(busiest_us, job[rank].read_value<Seconds>().count() * 1e6 / allreduces);
    report("CPU time of the busiest rank for an allreduce of 3 steps", busiest_us, "us");
    CHECK_LT(busiest_us,
             in_guest() ? guests_tick_us : shortest_time_slice_us * (sanitized() ? 3 : 1));
}

} // namespace weft::test
