// Ranks that wait for ever, through the mistake that the argument names.
#include <mpi.h>
#include <unistd.h>

#include <string_view>
#include <vector>

int main(int argc, char** argv)
{
    int rank = 0;
    int size = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const std::string_view mistake = argc > 1 ? argv[1] : "";
    const int next = (rank + 1) % size;
    std::vector<int> values(1 << 20);
    int* const data = values.data();

    // Only where it is needed, so that other ranks wait without ever having been connected.
    MPI_Comm other = MPI_COMM_NULL;
    if (mistake == "communicator" || mistake == "barriers")
        MPI_Comm_dup(MPI_COMM_WORLD, &other);

    if (mistake == "ssend")
        MPI_Ssend(data, 1, MPI_INT, next, 7, MPI_COMM_WORLD);
    if (mistake == "large")
        MPI_Send(data, 1 << 20, MPI_INT, next, 7, MPI_COMM_WORLD);
    if (rank == 1 && (mistake == "tag" || mistake == "communicator"))
        MPI_Send(data, 1, MPI_INT, 0, 8, MPI_COMM_WORLD);
    if (rank == 1 && mistake == "communicator")
        MPI_Send(data, 1, MPI_INT, 0, 7, other);
    if (mistake == "barriers")
        MPI_Barrier(rank == 0 ? MPI_COMM_WORLD : other);
    if (rank == 0 && (mistake == "collectives" || mistake == "skipped"))
        MPI_Barrier(MPI_COMM_WORLD);
    if (mistake == "collectives")
        MPI_Scatterv(nullptr, nullptr, nullptr, MPI_INT, data, 1, MPI_INT, 0, MPI_COMM_WORLD);
    if (rank == 0 && mistake == "probe")
        MPI_Probe(next, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);

    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Irecv(data, 1, MPI_INT, mistake == "wildcard" ? MPI_ANY_SOURCE : next, 7, MPI_COMM_WORLD,
              &request);
    // This is no deadlock: for all that anyone can tell, it will send when it has done.
    while (rank == 1 && mistake == "computing")
        pause();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Finalize();
}
