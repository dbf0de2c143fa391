// libweftgroup joins inside an MPI program, through the program's own allgather.
#include <weft/group.h>

#include <mpi.h>

#include <cstdio>

int main(int argc, char** argv)
{
    int rank = 0;
    int size = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    try {
        weft::Group group = weft::Group::join(rank, size, [](auto own, auto all) {
            const auto count = static_cast<int>(own.size());
            MPI_Allgather(own.data(), count, MPI_BYTE, all.data(), count, MPI_BYTE, MPI_COMM_WORLD);
        });
        int sum = rank + 1;
        group.allreduce(sum);
        std::printf("sum %d\n", sum);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s\n", error.what());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Finalize();
}
