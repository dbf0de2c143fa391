// Times in MPI what weft_bench's allreduce and strided tests time, by the same method. On more
// than two ranks it times only the small allreduce. It prints one line for each: the test, its size
// in bytes, and nanoseconds.

#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

constexpr double seconds_for_each = 0.15;
constexpr int samples = 16;

int own_rank;
int ranks;

void insist(bool holds)
{
    if (holds)
        return;
    std::fprintf(stderr, "rank %d: a result is wrong\n", own_rank);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

double seconds_for_one(int laps, auto lap)
{
    const double start = MPI_Wtime();
    for (int left = laps; left > 0; --left)
        lap();
    return (MPI_Wtime() - start) / laps;
}

// Prints the median over runs of laps, after a warm-up that also sets their length.
void time_laps(const char* name, std::size_t size, int messages, auto lap)
{
    seconds_for_one(5, lap);
    int laps = std::clamp(static_cast<int>(seconds_for_each / samples / seconds_for_one(10, lap)),
                          1, 10'000);
    MPI_Bcast(&laps, 1, MPI_INT, 0, MPI_COMM_WORLD);
    std::vector<double> times(samples);
    for (double& time : times)
        time = seconds_for_one(laps, lap);
    std::sort(times.begin(), times.end());
    if (own_rank == 0)
        std::printf("%s %zu %.1f\n", name, size, 1e9 * times[samples / 2] / messages);
}

void time_allreduce(int count)
{
    const std::vector<float> source(count, static_cast<float>(1 + own_rank));
    std::vector<float> result(count);
    time_laps("allreduce", count * sizeof(float), 1, [&] {
        MPI_Allreduce(source.data(), result.data(), count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    });
    insist(std::count(result.begin(), result.end(), ranks * (ranks + 1) / 2) == count);
}

void time_columns()
{
    constexpr int side = 2048;
    constexpr int width = 4;
    constexpr int echo_column = side / 2;
    std::vector<double> matrix(std::size_t{side} * side);
    for (std::size_t row = 0; row < side && own_rank == 0; ++row)
        matrix[row * side + 1] = static_cast<double>(row);

    MPI_Datatype block;
    MPI_Type_vector(side, width, side, MPI_DOUBLE, &block);
    MPI_Type_commit(&block);
    time_laps("strided", std::size_t{side} * width * sizeof(double), 2, [&] {
        MPI_Request receive;
        MPI_Irecv(&matrix[echo_column], 1, block, 1 - own_rank, 0, MPI_COMM_WORLD, &receive);
        if (own_rank == 0)
            MPI_Send(matrix.data(), 1, block, 1, 0, MPI_COMM_WORLD);
        MPI_Wait(&receive, MPI_STATUS_IGNORE);
        if (own_rank == 1)
            MPI_Send(&matrix[echo_column], 1, block, 0, 0, MPI_COMM_WORLD);
    });
    MPI_Type_free(&block);
    for (std::size_t row = 0; row < side; ++row)
        insist(matrix[row * side + echo_column + 1] == static_cast<double>(row));
}

} // namespace

int main(int argc, char** argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &own_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    time_allreduce(2);
    if (ranks == 2) {
        time_allreduce(1 << 20);
        time_columns();
    }
    MPI_Finalize();
}
