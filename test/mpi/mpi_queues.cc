// Measures what long queues cost: the latency of an 8-byte ping-pong with nothing queued, behind
// receives that never match, and behind unexpected messages. The three take turns in short rounds,
// so that a machine whose speed drifts moves them alike. Run it on two ranks.

#include <mpi.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

constexpr int rounds = 15;
constexpr int depth = 10000; // Queued entries take the tags below this one.
constexpr int ping_tag = depth;
constexpr int batches = 21;
constexpr int trips_per_batch = 100;

int rank;
int peer;

double median(std::vector<double> values)
{
    std::sort(values.begin(), values.end());
    return values[values.size() / 2];
}

void send(int tag)
{
    const uint64_t word = 0;
    MPI_Send(&word, 1, MPI_UINT64_T, peer, tag, MPI_COMM_WORLD);
}

void receive(int tag)
{
    uint64_t word = 0;
    MPI_Recv(&word, 1, MPI_UINT64_T, peer, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

// One way, in nanoseconds. The median over batches drops the warm-up and any preemption.
double latency()
{
    std::vector<double> samples(batches);
    MPI_Barrier(MPI_COMM_WORLD);
    for (double& sample : samples) {
        const double start = MPI_Wtime();
        for (int trip = 0; trip < trips_per_batch; ++trip) {
            if (rank == 0)
                send(ping_tag);
            receive(ping_tag);
            if (rank == 1)
                send(ping_tag);
        }
        sample = (MPI_Wtime() - start) * 1e9 / (2 * trips_per_batch);
    }
    return median(samples);
}

double latency_behind_receives()
{
    std::vector<uint64_t> words(depth);
    std::vector<MPI_Request> requests(depth);
    for (int tag = 0; tag < depth; ++tag)
        MPI_Irecv(&words[tag], 1, MPI_UINT64_T, peer, tag, MPI_COMM_WORLD, &requests[tag]);
    const double result = latency();
    for (int tag = 0; tag < depth; ++tag)
        send(tag);
    MPI_Waitall(depth, requests.data(), MPI_STATUSES_IGNORE);
    return result;
}

double latency_behind_messages()
{
    const uint64_t word = 0;
    std::vector<MPI_Request> requests(depth);
    for (int tag = 0; tag < depth; ++tag)
        MPI_Isend(&word, 1, MPI_UINT64_T, peer, tag, MPI_COMM_WORLD, &requests[tag]);
    MPI_Probe(peer, depth - 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    const double result = latency();
    for (int tag = 0; tag < depth; ++tag)
        receive(tag);
    MPI_Waitall(depth, requests.data(), MPI_STATUSES_IGNORE);
    return result;
}

struct Round {
    double empty;
    double receives;
    double receives_ratio;
    double messages;
    double messages_ratio;
};

Round measure()
{
    const double empty = latency();
    const double receives = latency_behind_receives();
    const double messages = latency_behind_messages();
    return {empty, receives, receives / empty, messages, messages / empty};
}

void print_figures(const Round& round)
{
    std::printf(" %9.0f %13.0f %5.2fx %13.0f %5.2fx\n", round.empty, round.receives,
                round.receives_ratio, round.messages, round.messages_ratio);
}

void report(const std::vector<Round>& results)
{
    std::printf("8-byte latency in ns, behind %d queued entries\n", depth);
    std::printf("%-6s %9s %20s %20s\n", "round", "empty", "unmatched receives",
                "unexpected messages");
    int number = 0;
    for (const Round& round : results) {
        std::printf("%-6d", ++number);
        print_figures(round);
    }

    const auto column = [&](double Round::*figure) {
        std::vector<double> values(results.size());
        std::transform(results.begin(), results.end(), values.begin(),
                       [&](const Round& round) { return round.*figure; });
        return median(values);
    };
    std::printf("median");
    print_figures({column(&Round::empty), column(&Round::receives), column(&Round::receives_ratio),
                   column(&Round::messages), column(&Round::messages_ratio)});
}

} // namespace

int main(int argc, char** argv)
{
    MPI_Init(&argc, &argv);
    int ranks = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (ranks != 2) {
        std::fprintf(stderr, "mpi_queues needs 2 ranks, not %d\n", ranks);
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
    peer = 1 - rank;

    std::vector<Round> results(rounds);
    std::generate(results.begin(), results.end(), measure);
    if (rank == 0)
        report(results);
    MPI_Finalize();
}
