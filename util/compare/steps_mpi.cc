// Training steps with one MPI_Allreduce for each tensor, for tensors.sh.
#include "steps.h"

#include <mpi.h>

namespace {

void time_allreduces(const char* name, weft::steps::Gradients gradients, int steps)
{
    int rank = 0;
    int ranks = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const auto sum = [&] {
        for (std::vector<float>& gradient : gradients)
            MPI_Allreduce(MPI_IN_PLACE, gradient.data(), static_cast<int>(gradient.size()),
                          MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    };
    weft::steps::time_steps(
        name, gradients, steps, rank, ranks, [] { MPI_Barrier(MPI_COMM_WORLD); }, sum);
}

} // namespace

int main(int argc, char** argv)
try {
    MPI_Init(&argc, &argv);
    time_allreduces("small", weft::steps::small_tensors(), 200);
    time_allreduces("resnet50", weft::steps::resnet50(), 8);
    MPI_Finalize();
} catch (const std::exception& error) {
    std::fprintf(stderr, "steps_mpi: %s\n", error.what());
    return 1;
}
