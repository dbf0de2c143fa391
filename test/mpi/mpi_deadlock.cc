// Two ranks that wait for each other for ever, through the mistake that the argument names.
#include <mpi.h>

#include <string_view>
#include <vector>

int main(int argc, char** argv)
{
    int rank = 0;
    MPI_Comm other = MPI_COMM_NULL;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_dup(MPI_COMM_WORLD, &other);
    const std::string_view mistake = argc > 1 ? argv[1] : "";
    std::vector<int> values(1 << 20);

    if (mistake == "ssend")
        MPI_Ssend(values.data(), 1, MPI_INT, 1 - rank, 7, MPI_COMM_WORLD);
    if (mistake == "large")
        MPI_Send(values.data(), 1 << 20, MPI_INT, 1 - rank, 7, MPI_COMM_WORLD);
    if (rank == 1)
        MPI_Send(values.data(), 1, MPI_INT, 0, 8, MPI_COMM_WORLD);
    if (rank == 1 && mistake == "communicator")
        MPI_Send(values.data(), 1, MPI_INT, 0, 7, other);
    MPI_Recv(values.data(), 1, MPI_INT, 1 - rank, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Finalize();
}
