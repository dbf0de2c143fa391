// The last rank is killed, and the others go on without it. It needs Open MPI 5 "--with-ft ulfm".
// Without that, the job must end with the status of the rank that died.
//
// Usage: mpi_faults [--threads]

#include "harness.h"

#include <mpi-ext.h>

#include <csignal>

#ifdef MPIX_ERR_PROC_FAILED
namespace {

bool is(int error, int expected)
{
    MPI_Error_class(error, &error);
    return error == expected;
}

void operations_on_the_dead_fail(MPI_Comm comm, int dead)
{
    Bytes bytes(MiB);
    MPI_Request send, wildcard;
    MPI_Isend(bytes.data(), MiB, MPI_BYTE, dead, 0, comm, &send);
    int value = -1;
    MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 1, comm, &wildcard);
    MPI_Send(nullptr, 0, MPI_BYTE, dead, 2, comm);

    CHECK(
        is(MPI_Recv(nullptr, 0, MPI_BYTE, dead, 0, comm, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED));
    CHECK(is(MPI_Wait(&send, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED));
    CHECK(is(MPI_Probe(dead, 0, comm, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED));
    CHECK(is(MPI_Wait(&wildcard, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED_PENDING));
    CHECK(is(MPI_Barrier(comm), MPIX_ERR_PROC_FAILED));

    // Once the death is acknowledged, the wildcard goes on.
    MPIX_Comm_failure_ack(comm);
    int flag = 1;
    CHECK(MPIX_Comm_agree(comm, &flag) == MPI_SUCCESS);
    CHECK(MPI_Send(&rank, 1, MPI_INT, (rank + 1) % dead, 1, comm) == MPI_SUCCESS);
    CHECK(MPI_Wait(&wildcard, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    CHECK(value == (rank + dead - 1) % dead);
}

// Rank 0 revokes while the others wait for it, and it never receives what they send.
void revoking_ends_every_wait(MPI_Comm comm, int survivors)
{
    const Bytes bytes(MiB);
    if (rank == 0) {
        for (int other = 1; other < survivors; ++other)
            CHECK(MPI_Probe(other, 4, comm, MPI_STATUS_IGNORE) == MPI_SUCCESS);
        MPIX_Comm_revoke(comm);
        return;
    }
    std::array<MPI_Request, 3> requests{};
    MPI_Irecv(nullptr, 0, MPI_BYTE, 0, 0, comm, &requests[0]);
    MPI_Isend(bytes.data(), MiB, MPI_BYTE, 0, 3, comm, &requests[1]);
    MPI_Issend(nullptr, 0, MPI_BYTE, 0, 4, comm, &requests[2]);
    CHECK(is(MPI_Wait(&requests[0], MPI_STATUS_IGNORE), MPIX_ERR_REVOKED));
    for (const int index : {1, 2}) {
        const int error = MPI_Wait(&requests[index], MPI_STATUS_IGNORE);
        CHECK(error == MPI_SUCCESS || is(error, MPIX_ERR_REVOKED));
    }
}

} // namespace

int main(int argc, char** argv)
{
    start(argc, argv);
    // As a profiler may. It makes Open MPI read its settings afresh.
    int level = 0;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &level);
    MPI_Comm comm, shrunk;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    int* tolerates_faults = nullptr;
    int is_set = 0;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPIX_FT, &tolerates_faults, &is_set);
    if (is_set && *tolerates_faults)
        MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);

    const int dead = ranks - 1;
    if (rank == dead) {
        for (int other = 0; other < dead; ++other)
            MPI_Recv(nullptr, 0, MPI_BYTE, other, 2, comm, MPI_STATUS_IGNORE);
        std::raise(SIGKILL);
    }
    operations_on_the_dead_fail(comm, dead);
    int flag = 1;
    MPIX_Comm_agree(comm, &flag);
    revoking_ends_every_wait(comm, dead);

    CHECK(MPIX_Comm_shrink(comm, &shrunk) == MPI_SUCCESS);
    MPI_Comm_free(&comm);
    int sum = 1;
    CHECK(MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, shrunk) == MPI_SUCCESS);
    MPI_Comm_free(&shrunk);
    if (rank == 0)
        std::printf("%d ranks went on\n", sum);
    MPI_T_finalize();
    MPI_Finalize();
}
#endif
