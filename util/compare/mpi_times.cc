// Times MPI's calls, by the method of weft_bench. It prints one line for each test: its name, its
// size in bytes, and nanoseconds for each message or call.
//
// Usage: mpi_times TEST:BYTES...
//        mpi_times --turns FOLDER
//
// With --turns, each rank reads its tests from the pipe FOLDER/RANK, and the lines go to
// FOLDER/times. It sleeps in between, so that several jobs can take short turns.
//
// The tests are those of `tests` below. A collective's size is that of one member's block, its root
// moves on with each call, and an "i" before its name times the non-blocking form.

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace {

constexpr double seconds_for_each_sample = 0.001;
constexpr int samples = 9;

int own_rank;
int ranks;

void insist(bool holds, const std::string& complaint = "a result is wrong")
{
    if (holds)
        return;
    std::fprintf(stderr, "rank %d: %s\n", own_rank, complaint.c_str());
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

// On pages of its own, as in other MPI benchmarks. On some processors the speed of memcpy depends
// tenfold on the buffers' relative alignment, which would otherwise differ from job to job.
template <class Element>
class Array : public std::span<Element> {
public:
    Array(std::size_t count, int value) : std::span<Element>(new (page) Element[count], count)
    {
        std::ranges::fill(*this, static_cast<Element>(value));
    }
    Array(const Array&) = delete;
    Array& operator=(const Array&) = delete;
    ~Array() { operator delete[](this->data(), page); }

private:
    static constexpr std::align_val_t page{4096};
};

// As long as the slowest rank takes.
double seconds_for_one(int laps, auto lap)
{
    MPI_Barrier(MPI_COMM_WORLD);
    double seconds = -MPI_Wtime();
    for (int left = laps; left > 0; --left)
        lap();
    seconds += MPI_Wtime();
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds / laps;
}

// The median over runs of laps, after a warm-up that also sets their length.
double seconds_for_lap(auto lap)
{
    int laps = 4;
    for (int pass = 0; pass < 3; ++pass)
        laps = std::max(static_cast<int>(seconds_for_each_sample / seconds_for_one(laps, lap)), 2);
    std::array<double, samples> times{};
    for (double& time : times)
        time = seconds_for_one(laps, lap);
    std::ranges::sort(times);
    return times[samples / 2];
}

double time_ping_pong(void* sent, void* received, int count, MPI_Datatype type)
{
    insist(ranks == 2, "this test needs two ranks");
    const int partner = 1 - own_rank;
    const double round_trip = seconds_for_lap([&] {
        if (own_rank == 0)
            MPI_Send(sent, count, type, partner, 0, MPI_COMM_WORLD);
        MPI_Recv(received, count, type, partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (own_rank == 1)
            MPI_Send(sent, count, type, partner, 0, MPI_COMM_WORLD);
    });
    return round_trip / 2;
}

double time_latency(int size)
{
    const Array<char> sent(size, 1 + own_rank), received(size, 0);
    const double seconds = time_ping_pong(sent.data(), received.data(), size, MPI_BYTE);
    insist(std::ranges::count(received, 2 - own_rank) == size);
    return seconds;
}

// Windows of 64 messages, each of which is acknowledged.
double time_rate(int size)
{
    insist(ranks == 2, "this test needs two ranks");
    std::array<MPI_Request, 64> requests{};
    const Array<char> bytes(requests.size() * size, 1 - own_rank);
    const double window = seconds_for_lap([&] {
        char* message = bytes.data();
        for (MPI_Request& request : requests) {
            if (own_rank == 0)
                MPI_Isend(message, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
            else
                MPI_Irecv(message, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
            message += size;
        }
        MPI_Waitall(requests.size(), requests.data(), MPI_STATUSES_IGNORE);
        if (own_rank == 0)
            MPI_Recv(nullptr, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else
            MPI_Send(nullptr, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
    });
    insist(std::ranges::count(bytes, 1) == std::ssize(bytes));
    return window / requests.size();
}

// Some columns of a square matrix of doubles.
double time_strided(int size)
{
    constexpr int side = 2048;
    constexpr int echo_column = side / 2;
    const Array<double> matrix(std::size_t{side} * side, 0);
    for (std::size_t row = 0; row < side && own_rank == 0; ++row)
        matrix[row * side] = static_cast<double>(row);

    MPI_Datatype block;
    MPI_Type_vector(side, size / side / static_cast<int>(sizeof(double)), side, MPI_DOUBLE, &block);
    MPI_Type_commit(&block);
    const double seconds =
        time_ping_pong(&matrix[own_rank == 0 ? 0 : echo_column], &matrix[echo_column], 1, block);
    MPI_Type_free(&block);
    for (std::size_t row = 0; row < side; ++row)
        insist(matrix[row * side + echo_column] == static_cast<double>(row));
    return seconds;
}

struct Buffers {
    const float* from;
    float* to;
    int count;
    int root;
};

// `arguments` passes a call those that come before the communicator. The source is all ones.
double time_collective(int size, bool sums, auto call, auto arguments)
{
    const int count = size / static_cast<int>(sizeof(float));
    const Array<float> source(std::size_t{1} * count * ranks, 1);
    const Array<float> result(source.size(), sums || own_rank > 0 ? 0 : 1);
    Buffers buffers{source.data(), result.data(), count, 0};
    const double seconds = seconds_for_lap([&] {
        arguments(call, buffers);
        buffers.root = buffers.root + 1 < ranks ? buffers.root + 1 : 0;
    });
    insist(std::count(result.begin(), result.begin() + count, sums ? ranks : 1) == count);
    return seconds;
}

std::map<std::string, std::function<double(int)>> tests{
    {"latency", time_latency}, {"rate", time_rate}, {"strided", time_strided}};

void add_collective(const std::string& name, bool sums, auto blocking, auto immediate,
                    auto arguments)
{
    const auto call = [=](auto... each) { blocking(each..., MPI_COMM_WORLD); };
    const auto start_and_wait = [=](auto... each) {
        MPI_Request request;
        immediate(each..., MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    };
    tests[name] = [=](int size) { return time_collective(size, sums, call, arguments); };
    tests["i" + name] = [=](int size) {
        return time_collective(size, sums, start_and_wait, arguments);
    };
}

void add_collectives()
{
    const auto reduced = [](auto call, const Buffers& b) {
        call(b.from, b.to, b.count, MPI_FLOAT, MPI_SUM);
    };
    const auto exchanged = [](auto call, const Buffers& b) {
        call(b.from, b.count, MPI_FLOAT, b.to, b.count, MPI_FLOAT);
    };
    const auto rooted = [](auto call, const Buffers& b) {
        call(b.from, b.count, MPI_FLOAT, b.to, b.count, MPI_FLOAT, b.root);
    };
    add_collective("barrier", false, MPI_Barrier, MPI_Ibarrier,
                   [](auto call, const Buffers&) { call(); });
    add_collective("bcast", false, MPI_Bcast, MPI_Ibcast,
                   [](auto call, const Buffers& b) { call(b.to, b.count, MPI_FLOAT, b.root); });
    add_collective("reduce", true, MPI_Reduce, MPI_Ireduce, [](auto call, const Buffers& b) {
        call(b.from, b.to, b.count, MPI_FLOAT, MPI_SUM, b.root);
    });
    add_collective("allreduce", true, MPI_Allreduce, MPI_Iallreduce, reduced);
    add_collective("reduce_scatter", true, MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block,
                   reduced);
    add_collective("allgather", false, MPI_Allgather, MPI_Iallgather, exchanged);
    add_collective("alltoall", false, MPI_Alltoall, MPI_Ialltoall, exchanged);
    add_collective("gather", false, MPI_Gather, MPI_Igather, rooted);
    add_collective("scatter", false, MPI_Scatter, MPI_Iscatter, rooted);
}

void run_test(const std::string& test, std::ostream& times)
{
    const std::string name = test.substr(0, test.find(':'));
    insist(tests.contains(name) && name != test, test + " is not TEST:BYTES");
    const auto size = static_cast<int>(std::strtol(&test[name.size() + 1], nullptr, 10));
    const double seconds = tests[name](size);
    if (own_rank == 0)
        times << name << ' ' << size << ' ' << std::fixed << 1e9 * seconds << '\n' << std::flush;
}

} // namespace

int main(int argc, char** argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &own_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    add_collectives();
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    if (arguments.size() == 2 && arguments[0] == "--turns") {
        std::ifstream turns{arguments[1] + "/" + std::to_string(own_rank)};
        std::ofstream times{arguments[1] + "/times"};
        for (std::string test; turns >> test && test != "end";)
            run_test(test, times);
    } else {
        for (const std::string& test : arguments)
            run_test(test, std::cout);
    }
    MPI_Finalize();
}
